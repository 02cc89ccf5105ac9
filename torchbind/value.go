package torchbind

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
)

// A Tuple is a TorchScript tuple. A TorchScript list is a plain []any.
type Tuple []any

// A Dict is a TorchScript dictionary, in order of insertion.
type Dict []Entry

// An Entry is one item of a [Dict].
type Entry struct{ Key, Value any }

// Get returns the value under key. Integers of any Go type match by value, so
// Get(3) finds int64(3); tensors match by identity, as in TorchScript.
func (d Dict) Get(key any) (any, bool) {
	key = widenScalar(key)
	if key != nil && !reflect.ValueOf(key).Comparable() {
		return nil, false
	}
	for _, entry := range d {
		if widenScalar(entry.Key) == key {
			return entry.Value, true
		}
	}
	return nil, false
}

// A NamedTuple is a tuple whose Values have the names in Fields.
type NamedTuple struct {
	Type   string
	Fields []string
	Values []any
}

// Get returns the value of the field called name.
func (t NamedTuple) Get(name string) (any, bool) { return Object(t).Get(name) }

// An Object is an instance of a TorchScript class: its attributes' Values have
// the names in Fields.
type Object struct {
	Type   string
	Fields []string
	Values []any
}

// Get returns the value of the attribute called name.
func (o Object) Get(name string) (any, bool) {
	if i := slices.Index(o.Fields, name); i >= 0 && i < len(o.Values) {
		return o.Values[i], true
	}
	return nil, false
}

// entries pairs each value with its name or, if it has none, its index.
func (o Object) entries() Dict {
	entries := make(Dict, len(o.Values))
	for i, value := range o.Values {
		entries[i] = Entry{int64(i), value}
		if i < len(o.Fields) {
			entries[i].Key = o.Fields[i]
		}
	}
	return entries
}

// An Enum is the member called Name of the TorchScript enumeration Type.
type Enum struct {
	Type  string `json:"type"`
	Name  string `json:"name"`
	Value any    `json:"value"`
}

// A DeviceName is a torch.device passed or returned as a value, such as "cuda:0".
type DeviceName string

// A Keyword is an argument passed by name.
type Keyword struct {
	Name  string
	Value any
}

// Named passes value as the argument called name.
func Named(name string, value any) Keyword { return Keyword{name, value} }

// Walk calls visit, in order, for everything in value that is not a tuple, list,
// dictionary or object. The path leads from value to the leaf, as in
// `[0].logits` or `["boxes"][2]`; it is empty if value is itself a leaf.
func Walk(value any, visit func(path string, leaf any)) { walkValue("", value, visit) }

func walkValue(path string, value any, visit func(string, any)) {
	members, ok := membersOf(value)
	if !ok {
		visit(path, value)
	}
	for _, m := range members {
		walkValue(path+m.step, m.value, visit)
	}
}

// A valueMember is one item of a container, and the piece of path that selects it.
type valueMember struct {
	step  string
	value any
}

// membersOf lists a container's items. It reports false for a leaf.
func membersOf(value any) ([]valueMember, bool) {
	var entries Dict
	keyStep := func(key string) string { return "." + key }
	switch v := value.(type) {
	case []any:
		entries = Object{Values: v}.entries()
	case Tuple:
		entries = Object{Values: v}.entries()
	case NamedTuple:
		entries = Object(v).entries()
	case Object:
		entries = v.entries()
	case Dict:
		entries = v
		keyStep = func(key string) string { return "[" + strconv.Quote(key) + "]" }
	default:
		return nil, false
	}
	members := make([]valueMember, len(entries))
	for i, entry := range entries {
		if key, ok := entry.Key.(string); ok {
			members[i] = valueMember{keyStep(key), entry.Value}
		} else {
			members[i] = valueMember{fmt.Sprintf("[%v]", entry.Key), entry.Value}
		}
	}
	return members, true
}

// widenScalar gives a Go number the type that it would have in a result.
func widenScalar(value any) any {
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int()
	case v.CanUint() && int64(v.Uint()) >= 0:
		return int64(v.Uint())
	case v.CanFloat():
		return v.Float()
	case v.CanComplex():
		return v.Complex()
	}
	return value
}

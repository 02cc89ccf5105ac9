package oip

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/torchmem/torchmem/torchbind"
)

// An item is one entry of a tuple, a list, a dictionary or an object. Only the last two, and named tuples, give keys.
type item struct {
	key   string
	value any
}

// itemsOf opens a container. A list of numbers or strings is not one, since it becomes a tensor.
func itemsOf(value any) (items []item, ok bool) {
	var keys []string
	var values []any
	switch v := value.(type) {
	case torchbind.Dict:
		for _, entry := range v {
			keys, values = append(keys, fmt.Sprint(entry.Key)), append(values, entry.Value)
		}
	case torchbind.NamedTuple:
		keys, values = v.Fields, v.Values
	case torchbind.Object:
		keys, values = v.Fields, v.Values
	case torchbind.Tuple:
		values = v
	case []any:
		if values = v; len(v) == 0 || allOf[string](v) || allOf[int64](v) || allOf[float64](v) || allOf[bool](v) {
			return nil, false
		}
	default:
		return nil, false
	}
	items = make([]item, len(values))
	for i, value := range values {
		if items[i].value = value; keys != nil {
			items[i].key = keys[i]
		}
	}
	return items, true
}

func allOf[T any](values []any) bool {
	return !slices.ContainsFunc(values, func(value any) bool {
		_, ok := value.(T)
		return !ok
	})
}

// results names the parts of a result, for a call with a batch of so many rows.
func (s *signature) results(result any, rows int64) (outputs []Tensor, err error) {
	items, ok := itemsOf(result)
	if !ok {
		items = []item{{value: result}}
	}
	if !s.declaresOutputs {
		for i, it := range items {
			if it.key == "" {
				it.key = outputName(i)
			}
			if outputs, err = s.flatten(outputs, it); err != nil {
				return nil, err
			}
		}
		return outputs, nil
	}
	// As in Triton, outputs that have no key go in their order unless every name has an index.
	inOrder := slices.ContainsFunc(s.outputs, func(p port) bool {
		_, ok := indexIn(p.name)
		return !ok
	})
	_, isDict := result.(torchbind.Dict)
	for i, p := range s.outputs {
		at := slices.IndexFunc(items, func(it item) bool { return it.key == p.name })
		if at < 0 && !inOrder {
			at, _ = indexIn(p.name)
		} else if at < 0 && !isDict {
			at = i
		}
		if at < 0 || at >= len(items) {
			return nil, fmt.Errorf("%s declares the output %q, which is not in the model's %s", configFile, p.name, s.forward.Result)
		}
		t, err := p.conform(items[at].value, rows)
		if err != nil {
			return nil, err
		}
		outputs = append(outputs, t)
	}
	return outputs, nil
}

// flatten adds an item's tensors, named by their paths, as in "boxes" and "OUTPUT__1.0.scores". None adds nothing.
func (s *signature) flatten(outputs []Tensor, it item) (_ []Tensor, err error) {
	items, ok := itemsOf(it.value)
	if !ok && it.value != nil {
		p := port{name: it.key}
		if list, ok := it.value.([]any); ok && len(list) == 0 {
			at := slices.IndexFunc(s.outputs, func(p port) bool { return p.name == it.key })
			if at < 0 {
				return outputs, nil // nothing tells its datatype
			}
			p = s.outputs[at]
		}
		t, err := p.tensor(it.value)
		return append(outputs, t), err
	}
	for i, inner := range items {
		if inner.key == "" {
			inner.key = strconv.Itoa(i)
		}
		if outputs, err = s.flatten(outputs, item{it.key + "." + inner.key, inner.value}); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// tensor converts a tensor, a number, a string, or a list of numbers or strings.
func (p port) tensor(value any) (Tensor, error) {
	list, ok := value.([]any)
	if t, isTensor := value.(*torchbind.Tensor); isTensor {
		return FromTorch(p.name, t)
	} else if enum, isEnum := value.(torchbind.Enum); isEnum {
		list = []any{enum.Name}
	} else if !ok {
		list = []any{value}
	}
	t := Tensor{Name: p.name, Datatype: p.datatype, Shape: []int64{int64(len(list))}}
	switch {
	case len(list) == 0:
		return t, nil
	case allOf[int64](list):
		return FromTorch(p.name, tensorOf[int64](list))
	case allOf[float64](list):
		return FromTorch(p.name, tensorOf[float64](list))
	case allOf[bool](list):
		return FromTorch(p.name, tensorOf[bool](list))
	case allOf[string](list):
		t.Datatype = Bytes
		for _, element := range list {
			t.Data = AppendString(t.Data, element.(string))
		}
		return t, nil
	}
	return t, fmt.Errorf("output %q is a %T, which the protocol cannot carry as one tensor", p.name, value)
}

func tensorOf[T torchbind.Element](list []any) *torchbind.Tensor {
	data := make([]T, len(list))
	for i, element := range list {
		data[i] = element.(T)
	}
	return torchbind.FromSlice(data)
}

// conform converts a value to an output of config.pbtxt.
func (p port) conform(value any, rows int64) (Tensor, error) {
	t, err := p.tensor(value)
	if err != nil {
		return t, err
	}
	_, isTensor := value.(*torchbind.Tensor)
	switch {
	case t.Datatype != p.datatype:
		return t, fmt.Errorf("output %q is %s, but %s declares %s", p.name, t.Datatype, configFile, p.datatype)
	case !isTensor: // a list has no shape of its own, so it takes the declared one if it fits
		shape := slices.Clone(p.shape)
		if rows > 0 {
			shape[0] = rows
		}
		if known := -elements(shape); varying(shape) == 1 && known > 0 {
			shape[slices.Index(shape, -1)] = t.Shape[0] / known
		}
		if varying(shape) == 0 && elements(shape) == t.Shape[0] {
			t.Shape = shape
		}
	case p.inner != nil && !matches(p.inner, t.Shape):
		return t, fmt.Errorf("output %q has shape %v, but %s reshapes it from %v", p.name, t.Shape, configFile, p.inner)
	case p.inner != nil:
		t.Shape = reshape(t.Shape, p.inner, p.shape)
	}
	return t, nil
}

// acceptOutputs refuses what it can before the call, which may write state.
func (s *signature) acceptOutputs(names []string) error {
	seen := make(map[string]bool, len(names))
	for _, name := range names {
		if seen[name] {
			return invalid("output %q is asked for twice", name)
		}
		seen[name] = true
		if s.knowsOutputs && !slices.ContainsFunc(s.outputs, func(p port) bool { return p.name == name }) {
			return noOutput(name, portNames(s.outputs))
		}
	}
	return nil
}

func noOutput(name string, names []string) error {
	return invalid("there is no output %q; the model has %q", name, names)
}

// pick gives the outputs that a request names.
func pick(outputs []Tensor, names []string) ([]Tensor, error) {
	if len(names) == 0 {
		return outputs, nil
	}
	picked := make([]Tensor, len(names))
	for i, name := range names {
		at := slices.IndexFunc(outputs, func(t Tensor) bool { return t.Name == name })
		if at < 0 {
			var all []string
			for _, t := range outputs {
				all = append(all, t.Name)
			}
			return nil, noOutput(name, all)
		}
		picked[i] = outputs[at]
	}
	return picked, nil
}

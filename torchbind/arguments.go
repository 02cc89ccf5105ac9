package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"unsafe"
)

// MaxDepth limits how deeply an argument or a result may nest.
const MaxDepth = C.TM_MAX_DEPTH

// Arguments are a call's values, checked and in the shim's form. They share the tensors' memory.
type Arguments struct {
	words   []int64
	tensors []argumentTensor
	size    InputSize
}

// argumentTensor has one of its fields set.
type argumentTensor struct {
	host   *Tensor
	device *DeviceTensor
}

// InputSize measures the host tensors among some arguments.
type InputSize struct {
	Bytes    int64
	Integers int64 // how many elements are integers, which are often tokens that each become a vector
}

// NewArguments accepts, at any depth: nil, booleans, numbers, strings, [*Tensor], [*DeviceTensor], [DType], slices and
// arrays (lists), maps, pointers to these, and this package's [Tuple], [Dict], [NamedTuple], [Object], [Enum] and
// [DeviceName]. Values from [Named] come last.
func NewArguments(values ...any) (*Arguments, error) {
	a := &Arguments{words: append(make([]int64, 0, 24), int64(len(values)))}
	named := false
	for i, value := range values {
		keyword, ok := value.(Keyword)
		var err error
		switch {
		case ok && keyword.Name == "":
			err = errors.New("its name is empty")
		case ok:
			named, value = true, keyword.Value
		case named:
			err = errors.New("a positional argument follows a named one")
		}
		if a.text(keyword.Name); err == nil {
			err = a.value(value, 0)
		}
		if err != nil {
			return nil, fmt.Errorf("%w: argument %d: %w", ErrArgument, i+1, err)
		}
	}
	return a, nil
}

// Signature is equal for arguments that differ only in their tensors' elements. Do not change it.
func (a *Arguments) Signature() []byte {
	const longest = 256 // signatures are kept as keys, so long ones are hashed
	signature := elementBytes(a.words)
	if len(signature) > longest {
		sum := sha256.Sum256(signature)
		return append(sum[:], 0) // no plain signature has an odd length
	}
	return signature
}

// Size measures the host tensors.
func (a *Arguments) Size() InputSize { return a.size }

func (a *Arguments) add(words ...int64) { a.words = append(a.words, words...) }

func (a *Arguments) text(s string) {
	a.add(int64(len(s)))
	at := len(a.words)
	a.words = append(a.words, make([]int64, (len(s)+7)/8)...)
	copy(elementBytes(a.words[at:]), s)
}

func (a *Arguments) tensor(tag int64, dtype DType, shape []int, tensor argumentTensor) {
	a.add(tag, int64(dtype), int64(len(shape)))
	for _, size := range shape {
		a.add(int64(size))
	}
	a.tensors = append(a.tensors, tensor)
}

func (a *Arguments) value(value any, depth int) error {
	if depth++; depth > MaxDepth {
		return fmt.Errorf("it nests deeper than %d levels", MaxDepth)
	}
	switch v := value.(type) {
	case nil:
		a.add(C.TM_NONE)
	case *Tensor:
		if v == nil {
			return a.value(nil, depth)
		}
		if err := v.Err(); err != nil {
			return err
		}
		a.tensor(C.TM_TENSOR, v.dtype, v.shape, argumentTensor{host: v})
		a.size.Bytes += int64(len(v.data))
		if v.dtype == Int64 || v.dtype == Int32 {
			a.size.Integers += int64(v.Len())
		}
	case *DeviceTensor:
		if v == nil {
			return a.value(nil, depth)
		}
		a.tensor(C.TM_HANDLE, v.dtype, v.shape, argumentTensor{device: v})
	case DeviceName:
		a.add(C.TM_DEVICE)
		a.text(string(v))
	case Enum:
		if v.Name == "" {
			return a.value(v.Value, depth)
		}
		return a.value(v.Name, depth)
	case Tuple:
		return a.sequence(C.TM_TUPLE, reflect.ValueOf(v), depth)
	case Dict:
		return a.dict(v, depth)
	case NamedTuple:
		return a.record(v.Fields, v.Values, depth)
	case Object:
		return a.record(v.Fields, v.Values, depth)
	default:
		return a.builtin(reflect.ValueOf(value), depth)
	}
	return nil
}

func (a *Arguments) builtin(v reflect.Value, depth int) error {
	bits := func(f float64) int64 { return int64(math.Float64bits(f)) }
	switch kind := v.Kind(); {
	case kind == reflect.Bool:
		a.add(C.TM_BOOL, int64(cBool(v.Bool())))
	case v.CanInt():
		a.add(C.TM_INT, v.Int())
	case v.CanUint():
		if v.Uint() > math.MaxInt64 {
			return fmt.Errorf("%d is past the largest TorchScript int", v.Uint())
		}
		a.add(C.TM_INT, int64(v.Uint()))
	case v.CanFloat():
		a.add(C.TM_FLOAT, bits(v.Float()))
	case v.CanComplex():
		a.add(C.TM_COMPLEX, bits(real(v.Complex())), bits(imag(v.Complex())))
	case kind == reflect.String:
		a.add(C.TM_STRING)
		a.text(v.String())
	case kind == reflect.Slice || kind == reflect.Array:
		return a.sequence(C.TM_LIST, v, depth)
	case kind == reflect.Map:
		return a.dict(sortedEntries(v), depth)
	case kind == reflect.Pointer && v.IsNil():
		return a.value(nil, depth)
	case kind == reflect.Pointer:
		return a.value(v.Elem().Interface(), depth)
	default:
		return fmt.Errorf("a Go %s has no TorchScript form", v.Type())
	}
	return nil
}

// sortedEntries gives a map one order, because a model can see the order of a dict.
func sortedEntries(m reflect.Value) Dict {
	entries := make(Dict, 0, m.Len())
	for key, value := range m.Seq2() {
		entries = append(entries, Entry{key.Interface(), value.Interface()})
	}
	slices.SortFunc(entries, func(x, y Entry) int {
		if a, b := reflect.ValueOf(x.Key), reflect.ValueOf(y.Key); a.CanInt() && b.CanInt() {
			return cmp.Compare(a.Int(), b.Int())
		}
		return cmp.Compare(fmt.Sprint(x.Key), fmt.Sprint(y.Key))
	})
	return entries
}

func (a *Arguments) sequence(tag int64, items reflect.Value, depth int) error {
	a.add(tag, int64(items.Len()))
	for i := range items.Len() {
		if err := a.value(items.Index(i).Interface(), depth); err != nil {
			return err
		}
	}
	return nil
}

func (a *Arguments) dict(entries Dict, depth int) error {
	a.add(C.TM_DICT, int64(len(entries)))
	for _, entry := range entries {
		if err := cmp.Or(a.value(entry.Key, depth), a.value(entry.Value, depth)); err != nil {
			return err
		}
	}
	return nil
}

func (a *Arguments) record(fields []string, values []any, depth int) error {
	if len(fields) != len(values) {
		return fmt.Errorf("it has %d fields and %d values", len(fields), len(values))
	}
	entries := make(Dict, len(fields))
	for i, field := range fields {
		entries[i] = Entry{field, values[i]}
	}
	return a.dict(entries, depth)
}

// stagedSize is the room that the tensors take in a staging buffer.
func (a *Arguments) stagedSize() (size int64) {
	for _, t := range a.tensors {
		if t.host == nil {
			return math.MaxInt64
		}
		size += roundUp(int64(len(t.host.data)), C.TM_STAGING_ALIGNMENT)
	}
	return size
}

// stage copies the tensors into a buffer of at least stagedSize, and tells place where each went.
func (a *Arguments) stage(staging []byte, place func(i int, data []byte)) {
	for i, t := range a.tensors {
		size := copyInParallel(staging, t.host.data)
		place(i, staging[:size])
		staging = staging[roundUp(int64(size), C.TM_STAGING_ALIGNMENT):]
	}
}

// lend makes the arguments readable by C until pins and held are released. With a staging buffer, the shim gets copies.
func (a *Arguments) lend(pins *runtime.Pinner, held *uses, staging []byte) (C.tm_values, error) {
	pointers := make([]unsafe.Pointer, len(a.tensors)+1)
	if staging != nil {
		a.stage(staging, func(i int, data []byte) { pointers[i] = unsafe.Pointer(unsafe.SliceData(data)) })
	}
	for i, t := range a.tensors {
		if t.device != nil {
			if err := held.add(t.device.life); err != nil {
				return C.tm_values{}, err
			}
			pointers[i] = unsafe.Pointer(t.device.handle)
		} else if staging == nil && len(t.host.data) > 0 {
			pointers[i] = unsafe.Pointer(&t.host.data[0])
			pins.Pin(pointers[i])
		}
	}
	words := a.words
	pins.Pin(&words[0])
	pins.Pin(&pointers[0])
	return C.tm_values{(*C.int64_t)(&words[0]), C.int64_t(len(words)), &pointers[0], C.int64_t(len(a.tensors))}, nil
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

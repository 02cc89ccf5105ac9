package torchbind

// #include "bridge.h"
import "C"

import (
	"bytes"
	"fmt"
	"math"
	"unsafe"
)

// takeResult copies a result into Go values and frees it.
func (d *Device) takeResult(result *C.tm_result) (any, error) {
	defer func() { _ = check(C.tm_result_free(result)) }()
	var values C.tm_values
	if err := check(C.tm_result_values(result, &values)); err != nil {
		return nil, err
	}
	return d.readValues(&values)
}

func (d *Device) readValues(values *C.tm_values) (any, error) {
	r := resultReader{
		device:   d,
		words:    unsafe.Slice((*int64)(values.words), values.word_count),
		pointers: unsafe.Slice(values.pointers, values.pointer_count),
	}
	value := r.value()
	if r.err != nil {
		return nil, r.err
	}
	return value, nil
}

type resultReader struct {
	device   *Device
	words    []int64
	pointers []unsafe.Pointer
	err      error
}

func (r *resultReader) word() int64 {
	word := r.words[0]
	r.words = r.words[1:]
	return word
}

func (r *resultReader) real() float64 { return math.Float64frombits(uint64(r.word())) }

func (r *resultReader) text() string {
	length := r.word()
	text := string(elementBytes(r.words)[:length])
	r.words = r.words[(length+7)/8:]
	return text
}

func (r *resultReader) value() any {
	switch tag := r.word(); tag {
	case C.TM_BOOL:
		return r.word() != 0
	case C.TM_INT:
		return r.word()
	case C.TM_FLOAT:
		return r.real()
	case C.TM_COMPLEX:
		return complex(r.real(), r.real())
	case C.TM_STRING:
		return r.text()
	case C.TM_DEVICE:
		return DeviceName(r.text())
	case C.TM_TENSOR, C.TM_HANDLE:
		return r.tensor(tag)
	case C.TM_LIST:
		return r.items()
	case C.TM_TUPLE:
		return Tuple(r.items())
	case C.TM_DICT:
		entries := make(Dict, r.word())
		for i := range entries {
			entries[i] = Entry{r.value(), r.value()}
		}
		return entries
	case C.TM_NAMED_TUPLE:
		return NamedTuple(r.object())
	case C.TM_OBJECT:
		return r.object()
	case C.TM_ENUM:
		return Enum{r.text(), r.text(), r.value()}
	}
	return nil
}

func (r *resultReader) items() []any {
	items := make([]any, r.word())
	for i := range items {
		items[i] = r.value()
	}
	return items
}

func (r *resultReader) object() Object {
	name, count := r.text(), r.word()
	object := Object{name, make([]string, count), make([]any, count)}
	for i := range count {
		object.Fields[i], object.Values[i] = r.text(), r.value()
	}
	return object
}

func (r *resultReader) tensor(tag int64) any {
	dtype, shape := DType(r.word()), make([]int, r.word())
	for i := range shape {
		shape[i] = int(r.word())
	}
	data := r.pointers[0]
	r.pointers = r.pointers[1:]
	if tag == C.TM_HANDLE {
		return r.device.newTensor((*C.tm_tensor)(data), dtype, shape)
	}
	size, err := SizeOf(dtype, shape...)
	if err != nil {
		r.err = fmt.Errorf("the result has no Go form: %w", err)
	}
	if size == 0 {
		return &Tensor{dtype: dtype, shape: shape, data: []byte{}}
	}
	return &Tensor{dtype: dtype, shape: shape, data: bytes.Clone(unsafe.Slice((*byte)(data), size))}
}

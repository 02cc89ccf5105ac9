package torchbind

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unsafe"
)

// maxTensorDims is libtorch's own limit in most operators.
const maxTensorDims = 64

// A Tensor is a dense, row-major array in Go memory. There is nothing to free.
//
// Constructors return no error, so that they can be written inline as
// arguments. A mistake is kept in the tensor instead: [Tensor.Err] returns it,
// and so does any call that is given the tensor. Such a tensor has no elements.
type Tensor struct {
	dtype DType
	shape []int
	data  []byte
	err   error
}

// FromSlice returns a tensor that shares data's memory. With no shape it has
// one dimension.
func FromSlice[T Element](data []T, shape ...int) *Tensor {
	if len(shape) == 0 {
		shape = []int{len(data)}
	}
	return FromBytes(dtypeFor[T](), elementBytes(data), shape...)
}

// Scalar returns a tensor of no dimensions that holds v.
func Scalar[T Element](v T) *Tensor {
	return FromBytes(dtypeFor[T](), elementBytes([]T{v}))
}

// FromBytes returns a tensor that shares data's memory, which holds elements
// in the machine's byte order. With no shape it has no dimensions and one element.
func FromBytes(dtype DType, data []byte, shape ...int) *Tensor {
	size, err := SizeOf(dtype, shape...)
	switch {
	case err != nil:
	case len(data)%dtype.Size() != 0:
		err = fmt.Errorf("%s takes %d bytes, but the data has %d; check the dtype and the shape",
			describeTensor(dtype, shape), size, len(data))
	case len(data) != size:
		err = fmt.Errorf("%s takes %d elements, but the data has %d; give a shape whose product is that",
			describeTensor(dtype, shape), size/dtype.Size(), len(data)/dtype.Size())
	default:
		return &Tensor{dtype: dtype, shape: append([]int{}, shape...), data: data}
	}
	return &Tensor{dtype: dtype, err: err}
}

// FromFloat64s returns a tensor of values converted to dtype: rounded for a
// floating-point type, truncated for an integer type, whose range they must fit.
// A complex type takes pairs of real and imaginary parts. With no shape the
// tensor has one dimension.
func FromFloat64s(dtype DType, values []float64, shape ...int) *Tensor {
	if err := dtype.check(); err != nil {
		return &Tensor{dtype: dtype, err: err}
	}
	if dtype.IsComplex() && len(values)%2 != 0 {
		return &Tensor{dtype: dtype, err: fmt.Errorf(
			"%v takes pairs of real and imaginary parts, but there are %d values", dtype, len(values))}
	}
	part := dtype.part()
	data := make([]byte, len(values)*part.Size())
	for i, v := range values {
		bits, ok := part.bitsOf(v)
		if !ok {
			return &Tensor{dtype: dtype, err: fmt.Errorf(
				"value %d is %v, which %v cannot hold; use a wider dtype", i, v, dtype)}
		}
		part.setBitsAt(data, i, bits)
	}
	if len(shape) == 0 {
		shape = []int{len(data) / dtype.Size()}
	}
	return FromBytes(dtype, data, shape...)
}

// SizeOf returns the bytes in a tensor of this type and shape, or why there can
// be no such tensor.
func SizeOf(dtype DType, shape ...int) (int, error) {
	if err := dtype.check(); err != nil {
		return 0, err
	}
	if len(shape) > maxTensorDims {
		return 0, fmt.Errorf("the shape has %d dimensions; a tensor can have at most %d", len(shape), maxTensorDims)
	}
	size := dtype.Size()
	for _, n := range shape {
		if n < 0 {
			return 0, fmt.Errorf("%s has a negative dimension; give every size in full", describeTensor(dtype, shape))
		}
		// An empty dimension counts as 1 here, as it does in libtorch's strides.
		if n = max(n, 1); size > math.MaxInt/n {
			return 0, fmt.Errorf("%s is too large to address; check the shape", describeTensor(dtype, shape))
		}
		size *= n
	}
	if slices.Contains(shape, 0) {
		return 0, nil
	}
	return size, nil
}

// Data returns t's elements, whose type must be T. The slice shares t's memory,
// unless t was made from bytes that are not aligned for T: then it is a copy.
func Data[T Element](t *Tensor) ([]T, error) {
	if err := t.Err(); err != nil {
		return nil, err
	}
	var zero T
	if dtypeFor[T]() != t.dtype {
		return nil, fmt.Errorf("cannot read %v as []%T; ask for its own type, or convert it with Float64s", t, zero)
	}
	first := unsafe.Pointer(unsafe.SliceData(t.data))
	if len(t.data) > 0 && uintptr(first)%unsafe.Alignof(zero) == 0 {
		return unsafe.Slice((*T)(first), t.Len()), nil
	}
	aligned := make([]T, t.Len())
	copy(elementBytes(aligned), t.data)
	return aligned, nil
}

// Err returns what was wrong with the arguments that t was made from. It also
// reports a nil Tensor, and one that no constructor made.
func (t *Tensor) Err() error {
	switch {
	case t == nil:
		return errors.New("the tensor is nil; make one with FromSlice, or pass an untyped nil for None")
	case t.err == nil && len(t.shape) == 0 && len(t.data) == 0:
		return errors.New("the tensor is a zero Tensor; make one with FromSlice, Scalar or FromBytes")
	}
	return t.err
}

// DType returns the type of t's elements.
func (t *Tensor) DType() DType {
	if t == nil {
		return 0
	}
	return t.dtype
}

// Shape returns a copy of t's dimensions.
func (t *Tensor) Shape() []int {
	if t == nil {
		return nil
	}
	return slices.Clone(t.shape)
}

// Len returns the number of elements.
func (t *Tensor) Len() int { return len(t.Bytes()) / max(t.DType().Size(), 1) }

// Bytes returns t's memory, not a copy.
func (t *Tensor) Bytes() []byte {
	if t == nil {
		return nil
	}
	return t.data
}

// Float64s returns a copy of t's elements converted to float64. A complex
// element gives its real part and then its imaginary part. Integers beyond
// 2^53 are rounded; [Data] returns them exactly.
func (t *Tensor) Float64s() []float64 {
	if t.Err() != nil {
		return nil
	}
	part := t.dtype.part()
	values := make([]float64, len(t.data)/part.Size())
	for i := range values {
		values[i] = part.floatAt(t.data, i)
	}
	return values
}

// String returns t's type and shape, such as "float32[1x3]".
func (t *Tensor) String() string {
	if err := t.Err(); err != nil {
		return "invalid tensor (" + err.Error() + ")"
	}
	return describeTensor(t.dtype, t.shape)
}

func describeTensor(dtype DType, shape []int) string {
	dims := make([]string, len(shape))
	for i, n := range shape {
		dims[i] = strconv.Itoa(n)
	}
	return dtype.String() + "[" + strings.Join(dims, "x") + "]"
}

func elementBytes[T Element](data []T) []byte {
	var zero T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(zero)))
}

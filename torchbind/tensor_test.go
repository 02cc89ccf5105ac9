package torchbind

import (
	"math"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/x448/float16"
)

func checkElementType[T Element](t *testing.T, v T, dtype DType, floats ...float64) {
	t.Helper()
	scalar := Scalar(v)
	assert.Equal(t, dtype, scalar.DType())
	assert.Empty(t, scalar.Shape())
	assert.Equal(t, floats, scalar.Float64s())
	back, err := Data[T](scalar)
	require.NoError(t, err)
	assert.Equal(t, []T{v}, back)
}

func TestTensorOfEveryElementType(t *testing.T) {
	checkElementType(t, true, Bool, 1)
	checkElementType(t, -3, Int64, -3)
	checkElementType(t, int8(-3), Int8, -3)
	checkElementType(t, int16(-3), Int16, -3)
	checkElementType(t, int32(-3), Int32, -3)
	checkElementType(t, int64(-3), Int64, -3)
	checkElementType(t, uint(3), Uint64, 3)
	checkElementType(t, uint8(255), Uint8, 255)
	checkElementType(t, uint16(65535), Uint16, 65535)
	checkElementType(t, uint32(1<<31), Uint32, 1<<31)
	checkElementType(t, uint64(1<<63), Uint64, 1<<63)
	checkElementType(t, float16.Frombits(0x3e00), Float16, 1.5)
	checkElementType(t, BFloat16Bits(0x3fc0), BFloat16, 1.5)
	checkElementType(t, float32(1.5), Float32, 1.5)
	checkElementType(t, 0.1, Float64, 0.1)
	checkElementType(t, complex64(1-2i), Complex64, 1, -2)
	checkElementType(t, 1-2i, Complex128, 1, -2)
}

func TestTensorSharesDataButNotShape(t *testing.T) {
	values, shape := []float32{1, 2, 3}, []int{1, 3}
	x := FromSlice(values, shape...)
	shape[0], x.Shape()[1] = 9, 9
	assert.Equal(t, "float32[1x3]", x.String())
	assert.Equal(t, 3, x.Len())
	back, err := Data[float32](x)
	require.NoError(t, err)
	assert.Same(t, &values[0], &back[0])

	_, err = Data[int32](x)
	assert.ErrorContains(t, err, "cannot read float32[1x3] as []int32")
}

func TestEmptyTensors(t *testing.T) {
	assert.Equal(t, "int64[0]", FromSlice[int64](nil).String())
	back, err := Data[int64](FromBytes(Int64, nil, 2, 0, 3))
	require.NoError(t, err)
	assert.Empty(t, back)
}

func TestDataOfMisalignedBytes(t *testing.T) {
	raw := FromSlice(make([]float64, 3)).Bytes()[1:17]
	copy(raw, FromSlice([]float64{1.5, -2}).Bytes())
	back, err := Data[float64](FromBytes(Float64, raw, 2))
	require.NoError(t, err)
	assert.Equal(t, []float64{1.5, -2}, back)
	assert.Zero(t, uintptr(unsafe.Pointer(&back[0]))%8)
}

func TestInvalidTensorsKeepTheirError(t *testing.T) {
	for want, x := range map[string]*Tensor{
		"is nil":                               nil,
		"zero Tensor":                          {},
		"takes 6 elements, but the data has 2": FromSlice([]int8{1, 2}, 2, 3),
		"takes 4 bytes, but the data has 5":    FromBytes(Float32, make([]byte, 5)),
		"negative dimension":                   FromSlice([]int8{1}, -1, -1),
		"too large":                            FromSlice[int8](nil, 1<<32, 1<<32),
		"too large to address":                 FromSlice[int16](nil, 0, math.MaxInt),
		"at most 64":                           FromSlice([]int8{1}, slices.Repeat([]int{1}, 65)...),
		"dtype(12) has no form":                FromBytes(12, []byte{1}),
		"dtype(200) has no form":               FromFloat64s(200, []float64{1}),
		"pairs":                                FromFloat64s(Complex64, []float64{1, 2, 3}),
	} {
		assert.ErrorContains(t, x.Err(), want)
		assert.Contains(t, x.String(), want)
		assert.Zero(t, x.Len())
		assert.Empty(t, x.Shape())
		assert.Empty(t, x.Float64s())
		_, err := Data[int8](x)
		assert.ErrorContains(t, err, want)
		_, err = x.MarshalJSON()
		assert.ErrorContains(t, err, want)
	}
}

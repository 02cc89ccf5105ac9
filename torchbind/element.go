package torchbind

import (
	"encoding/binary"
	"math"
	"reflect"

	"github.com/x448/float16"
)

// Element is a Go type that a tensor can hold. An int is an int64 and a uint
// a uint64, since libtorch runs on 64-bit machines only. Types that Go lacks,
// such as the float8 kinds, go through [FromFloat64s] and [Tensor.Float64s].
type Element interface {
	bool | int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64 |
		float16.Float16 | BFloat16Bits | float32 | float64 | complex64 | complex128
}

// BFloat16Bits is a bfloat16 number: the upper half of a float32.
type BFloat16Bits uint16

// NewBFloat16 rounds f to the nearest bfloat16, ties to even.
func NewBFloat16(f float32) BFloat16Bits {
	if f != f {
		return 0x7fc0
	}
	bits := math.Float32bits(f)
	return BFloat16Bits((bits + 0x7fff + bits>>16&1) >> 16)
}

// Float32 returns b's exact value.
func (b BFloat16Bits) Float32() float32 { return math.Float32frombits(uint32(b) << 16) }

var dtypeOfKind = [...]DType{
	reflect.Bool: Bool, reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Int: Int64, reflect.Int8: Int8, reflect.Int16: Int16, reflect.Int32: Int32, reflect.Int64: Int64,
	reflect.Uint: Uint64, reflect.Uint8: Uint8, reflect.Uint16: Uint16, reflect.Uint32: Uint32, reflect.Uint64: Uint64,
	reflect.Complex64: Complex64, reflect.Complex128: Complex128,
}

func dtypeFor[T Element]() DType {
	switch any((*T)(nil)).(type) {
	case *float16.Float16:
		return Float16
	case *BFloat16Bits:
		return BFloat16
	}
	return dtypeOfKind[reflect.TypeFor[T]().Kind()]
}

// The methods below read and write element i of data, at any alignment.
// Their receiver is never a complex type: see DType.part.

func (d DType) bitsAt(data []byte, i int) uint64 {
	switch d.Size() {
	case 1:
		return uint64(data[i])
	case 2:
		return uint64(binary.NativeEndian.Uint16(data[2*i:]))
	case 4:
		return uint64(binary.NativeEndian.Uint32(data[4*i:]))
	}
	return binary.NativeEndian.Uint64(data[8*i:])
}

func (d DType) setBitsAt(data []byte, i int, bits uint64) {
	switch d.Size() {
	case 1:
		data[i] = byte(bits)
	case 2:
		binary.NativeEndian.PutUint16(data[2*i:], uint16(bits))
	case 4:
		binary.NativeEndian.PutUint32(data[4*i:], uint32(bits))
	default:
		binary.NativeEndian.PutUint64(data[8*i:], bits)
	}
}

func (d DType) intAt(data []byte, i int) int64 {
	spare := 64 - 8*d.Size()
	return int64(d.bitsAt(data, i)) << spare >> spare
}

func (d DType) floatAt(data []byte, i int) float64 {
	bits := d.bitsAt(data, i)
	switch d {
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	case Float64:
		return math.Float64frombits(bits)
	case Float16:
		return float64(float16.Frombits(uint16(bits)).Float32())
	case BFloat16:
		return float64(BFloat16Bits(bits).Float32())
	case Bool:
		return float64(min(bits, 1))
	case Int8, Int16, Int32, Int64:
		return float64(d.intAt(data, i))
	case Uint8, Uint16, Uint32, Uint64:
		return float64(bits)
	}
	return decodeFloat8(d, byte(bits))
}

// bitsOf converts v as PyTorch does. It reports false where PyTorch's result
// is undefined: for a value outside an integer type's range.
func (d DType) bitsOf(v float64) (bits uint64, ok bool) {
	switch d {
	case Float32:
		return uint64(math.Float32bits(float32(v))), true
	case Float64:
		return math.Float64bits(v), true
	case Float16:
		return uint64(float16.Fromfloat32(float32(v)).Bits()), true
	case BFloat16:
		return uint64(NewBFloat16(float32(v))), true
	case Bool:
		if v != 0 {
			return 1, true
		}
		return 0, true
	case Int8, Int16, Int32, Int64:
		v, half := math.Trunc(v), float64(uint64(1)<<(8*d.Size()-1))
		return uint64(int64(v)), v >= -half && v < half
	case Uint8, Uint16, Uint32, Uint64:
		v, half := math.Trunc(v), float64(uint64(1)<<(8*d.Size()-1))
		return uint64(v), v >= 0 && v < 2*half
	}
	return uint64(encodeFloat8(d, float32(v))), true
}

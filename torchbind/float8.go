package torchbind

import "math"

// A float8Format is a sign bit, an exponent and a mantissa. The formats differ
// in where they put NaN, and in whether they have infinities and a negative zero.
type float8Format struct {
	mantissa int  // bits
	bias     int  // of the exponent
	largest  byte // the code of the largest finite number
	overflow byte // the code that larger numbers get
	nan      byte
}

const (
	float8Sign     = 0x80
	float8Infinity = 0x7c // in e5m2, the only format that has one
)

var float8Formats = [...]float8Format{
	Float8E5M2:     {2, 15, 0x7b, float8Infinity, 0x7f},
	Float8E4M3FN:   {3, 7, 0x7e, 0x7f, 0x7f},
	Float8E5M2FNUZ: {2, 16, 0x7f, float8Sign, float8Sign},
	Float8E4M3FNUZ: {3, 8, 0x7f, float8Sign, float8Sign},
}

func decodeFloat8(d DType, code byte) float64 {
	if d == Float8E8M0FNU { // a bare exponent
		if code == 0xff {
			return math.NaN()
		}
		return math.Ldexp(1, int(code)-127)
	}
	f := float8Formats[d]
	magnitude := code &^ float8Sign
	exponent, mantissa := int(magnitude>>f.mantissa), int(magnitude)&(1<<f.mantissa-1)
	if exponent > 0 {
		mantissa += 1 << f.mantissa
	}
	v := math.Ldexp(float64(mantissa), max(exponent, 1)-f.bias-f.mantissa)
	switch {
	case d == Float8E5M2 && magnitude == float8Infinity:
		v = math.Inf(1)
	case code == f.nan || magnitude > f.largest:
		return math.NaN()
	}
	if code&float8Sign != 0 {
		return -v
	}
	return v
}

// encodeFloat8 rounds to the nearest code, ties to even.
func encodeFloat8(d DType, v float32) byte {
	if d == Float8E8M0FNU {
		return encodeE8M0(v)
	}
	f := float8Formats[d]
	size := math.Abs(float64(v))
	var code byte
	switch {
	case math.IsNaN(size):
		code = f.nan
	case math.IsInf(size, 0):
		code = f.overflow
	default:
		// Codes are consecutive, so a mantissa that rounds up carries into the exponent.
		exponent := max(math.Ilogb(size), 1-f.bias)
		steps := int(math.RoundToEven(math.Ldexp(size, f.mantissa-exponent)))
		code = f.overflow
		if n := (exponent+f.bias-1)<<f.mantissa + steps; n <= int(f.largest) {
			code = byte(n)
		}
	}
	if math.Signbit(float64(v)) && code|float8Sign != f.nan {
		code |= float8Sign
	}
	return code
}

// encodeE8M0 drops the sign and rounds to a power of two. Ties go up, except
// among float32's subnormal numbers.
func encodeE8M0(v float32) byte {
	const half = 1 << 22
	bits := math.Float32bits(v)
	exponent, mantissa := byte(bits>>23), bits&(2*half-1)
	if exponent != 0xff && (mantissa > half || mantissa == half && exponent > 0) {
		exponent++
	}
	return exponent
}

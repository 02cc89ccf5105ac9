package archive

import "hash/crc32"

// A CRC-32 is a polynomial over GF(2) with the coefficient of x^0 in its top bit.
const (
	polyOne  = 1 << 31
	polyByte = polyOne >> 8 // x^8, which shifts a message by one byte
)

// combineCRC returns the CRC of two stretches of bytes joined, given the CRC of
// each and the length of the second: first * x^(8*length) + second.
func combineCRC(first, second uint32, length int64) uint32 {
	for power := uint32(polyByte); length > 0 && first != 0; length >>= 1 {
		if length&1 != 0 {
			first = multiply(first, power)
		}
		power = multiply(power, power)
	}
	return first ^ second
}

// multiply returns a * b modulo the CRC's polynomial.
func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		if a&polyOne != 0 {
			product ^= b
		}
		b = b>>1 ^ (b&1)*crc32.IEEE
	}
	return product
}

package torchbind

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestNarrowFloatsMatchPyTorch(t *testing.T) {
	text, err := os.ReadFile("testdata/narrow_floats.json")
	require.NoError(t, err)
	var table map[DType]struct{ Decoded, Inputs, Encoded []uint32 }
	require.NoError(t, json.Unmarshal(text, &table))
	require.Len(t, table, 7)

	for d, want := range table {
		for code, bits := range want.Decoded {
			got := FromBytes(d, slices.Repeat([]byte{byte(code)}, d.Size())).Float64s()[0]
			if want := float64(math.Float32frombits(bits)); !math.IsNaN(want) || !math.IsNaN(got) {
				assert.Equal(t, math.Float64bits(want), math.Float64bits(got), "%v code %#x", d, code)
			}
		}
		for i, bits := range want.Inputs {
			v := float64(math.Float32frombits(bits))
			got := FromFloat64s(d, []float64{v})
			if math.IsNaN(v) {
				assert.True(t, math.IsNaN(got.Float64s()[0]), d)
			} else {
				assert.EqualValues(t, want.Encoded[i], d.bitsAt(got.Bytes(), 0), "%v of %v", d, v)
			}
		}
	}
}

func TestIntegerConversionKeepsToTheRange(t *testing.T) {
	for d, limits := range map[DType][]float64{
		Int8: {-128, 127}, Int16: {-32768, 32767}, Int32: {-1 << 31, 1<<31 - 1}, Int64: {-1 << 63, 1<<63 - 1024},
		Uint8: {0, 255}, Uint16: {0, 65535}, Uint32: {0, 1<<32 - 1}, Uint64: {0, 1<<64 - 2048},
	} {
		assert.Equal(t, limits, FromFloat64s(d, limits).Float64s(), d)
		below := math.Floor(math.Nextafter(limits[0], math.Inf(-1)))
		above := math.Ceil(math.Nextafter(limits[1], math.Inf(1)))
		for _, v := range []float64{below, above, math.NaN(), math.Inf(1)} {
			assert.ErrorContains(t, FromFloat64s(d, []float64{v}).Err(), "cannot hold", "%v of %v", d, v)
		}
	}
	assert.Equal(t, []float64{1, -1}, FromFloat64s(Int8, []float64{1.9, -1.9}).Float64s())
	assert.Equal(t, []byte{0, 1, 1}, FromFloat64s(Bool, []float64{0, 0.1, -2}).Bytes())
}

func TestComplexConversionTakesPairs(t *testing.T) {
	for _, d := range []DType{Complex32, Complex64, Complex128} {
		z := FromFloat64s(d, []float64{1, 2, 3, -4})
		assert.Equal(t, []int{2}, z.Shape())
		assert.Equal(t, []float64{1, 2, 3, -4}, z.Float64s())
	}
}

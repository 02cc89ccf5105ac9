package inputspec

import (
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func value(t *testing.T, text string, seed uint64) any {
	t.Helper()
	spec, err := Parse(text)
	require.NoError(t, err)
	v, err := spec.Value(seed)
	require.NoError(t, err)
	return v
}

func tensor(t *testing.T, text string) *torchbind.Tensor {
	t.Helper()
	return value(t, text, 1).(*torchbind.Tensor)
}

func TestShapes(t *testing.T) {
	for text, want := range map[string]string{
		"1x3x4x4": "float32[1x3x4x4]", "1X128:long": "int64[1x128]", "8:half": "float16[8]", "0x3": "float32[0x3]",
		":double": "float64[]", "2x2:complex64": "complex64[2x2]", "3:float8_e4m3fn": "float8_e4m3fn[3]",
	} {
		assert.Equal(t, want, tensor(t, text).String())
	}
}

func TestFloatsAreStandardNormal(t *testing.T) {
	for _, text := range []string{"100x1000", "100000:bfloat16", "50000:complex128"} {
		var mean, variance float64
		for _, v := range tensor(t, text).Float64s() {
			mean += v / 1e5
			variance += v * v / 1e5
		}
		assert.InDelta(t, 0, mean, 0.016, text) // five standard errors
		assert.InDelta(t, 1, variance, 0.023, text)
	}
}

func TestIntegersFillTheirRange(t *testing.T) {
	for text, largest := range map[string]float64{
		"9999:int64": 99, "9999:int8": 99, "9999:int8:128": 127, "9999:uint8:256": 255,
		"9999:int32:300": 299, "9:int16:1": 0, "99:bool": 1,
	} {
		values := tensor(t, text).Float64s()
		assert.Zero(t, slices.Min(values), text)
		assert.Equal(t, largest, slices.Max(values), text)
	}
}

func TestNoiseDependsOnTheSeedAlone(t *testing.T) {
	const text = "4x32768"
	first := tensor(t, text)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	assert.Equal(t, first, value(t, text, 1))
	assert.NotEqual(t, first, value(t, text, 2))
	assert.NotEqual(t, first.Float64s()[:8], first.Float64s()[blockElements:][:8])

	specs, err := ParseAll([]string{"2x2", "2x2"})
	require.NoError(t, err)
	values, err := Values(specs, 1)
	require.NoError(t, err)
	assert.NotEqual(t, values[0], values[1])
}

func TestLiterals(t *testing.T) {
	for text, want := range map[string]any{
		"3": int64(3), "-9007199254740993": int64(-1<<53 - 1), "3.0": 3.0, "1e2": 100.0, "true": true, "null": nil,
		`"a=1x2.npy"`: "a=1x2.npy", "[]": []any{}, "{}": torchbind.Dict{},
		"[[1, 2.5]]":      []any{[]any{int64(1), 2.5}},
		`{"z":1,"a":[]}`:  torchbind.Dict{{Key: "z", Value: int64(1)}, {Key: "a", Value: []any{}}},
		`prompt_2="a=b"`:  torchbind.Named("prompt_2", "a=b"),
		"temperature=0.5": torchbind.Named("temperature", 0.5),
	} {
		assert.Equal(t, want, value(t, text, 0), text)
	}
}

func TestBadSpecs(t *testing.T) {
	for text, want := range map[string]string{
		"":                       "it is empty",
		"x=":                     "it is empty",
		"1x3x":                   `"" is not a dimension`,
		"-1x3":                   `"-1" is not a dimension`,
		"1x3,224":                `"3,224" is not a dimension`,
		"1x3:float33":            "unknown dtype",
		"1x3:float32:5":          "only integer types",
		"1x3:int64:0":            "not a positive integer",
		"1x3:int8:129":           "nothing above 127",
		"100000x100000x100":      "use a smaller shape",
		"4294967296x4294967296":  "too large to address",
		"hello":                  `'"text"'`,
		"[1, 2":                  "not a shape, a .npy file or JSON",
		"1 2":                    "not a shape, a .npy file or JSON",
		"9223372036854775808":    "too large for an int64",
		"[1e999]":                "too large for a float64",
		`{"a":1,"a":2}`:          "given twice",
		"arrays.npz":             "unzip it",
		strings.Repeat("[", 1e5): "exceeded max depth",
	} {
		_, err := Parse(text)
		require.ErrorContains(t, err, want)
		assert.Less(t, len(err.Error()), 500)
	}
	_, err := ParseAll([]string{"a=1", "a=2"})
	assert.ErrorContains(t, err, "a is given twice")
	_, err = ParseAll([]string{"a=1", "2"})
	assert.ErrorContains(t, err, "follows a named input")
	_, err = Values([]Spec{{}}, 0)
	assert.ErrorContains(t, err, "zero Spec")
}

func BenchmarkImageBatch(b *testing.B) {
	spec, err := Parse("64x3x224x224")
	require.NoError(b, err)
	for b.Loop() {
		_, err := spec.Value(1)
		require.NoError(b, err)
	}
}

package inputspec

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

// counting is numpy.arange(24).reshape(2, 3, 4).astype(dtype).
func counting(dtype torchbind.DType) *torchbind.Tensor {
	var values []float64
	for i := range 24 {
		if values = append(values, float64(i)); dtype.IsComplex() {
			values = append(values, 0)
		}
	}
	return torchbind.FromFloat64s(dtype, values, 2, 3, 4)
}

func fixture(t *testing.T, name string) []byte {
	content, err := os.ReadFile("testdata/" + name + ".npy")
	require.NoError(t, err)
	return content
}

func write(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "array.npy")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestNPYMatchesNumPyBothWays(t *testing.T) {
	arrays := map[string]*torchbind.Tensor{
		"scalar": torchbind.Scalar(2.5),
		"vector": torchbind.FromSlice([]int64{1, 2, 3}),
		"empty":  torchbind.FromSlice([]float32{}, 2, 0, 3),
	}
	for _, dtype := range npyTypes {
		arrays[dtype.String()] = counting(dtype)
	}
	for name, want := range arrays {
		assert.Equal(t, want, tensor(t, "testdata/"+name+".npy"), name)
		var out bytes.Buffer
		require.NoError(t, WriteNPY(&out, want))
		assert.Equal(t, fixture(t, name), out.Bytes(), name)
	}
}

func TestNPYLayouts(t *testing.T) {
	for name, want := range map[string]*torchbind.Tensor{
		"fortran":            counting(torchbind.Float32),
		"fortran_big_endian": counting(torchbind.Int16),
		"complex_big_endian": torchbind.FromSlice([]complex64{1 + 2i, 3 - 4i}),
		"version2":           torchbind.FromSlice([]int64{1, 2, 3}),
		"version3":           torchbind.FromSlice([]int64{1, 2, 3}),
	} {
		assert.Equal(t, torchbind.Named("x", want), value(t, "x=testdata/"+name+".npy", 0), name)
	}
}

func TestWriteNPYWidensWhatNumPyLacks(t *testing.T) {
	for narrow, want := range map[*torchbind.Tensor]*torchbind.Tensor{
		torchbind.Scalar(torchbind.NewBFloat16(1.5)): torchbind.Scalar[float32](1.5),
		counting(torchbind.Complex32):                counting(torchbind.Complex64),
	} {
		var out bytes.Buffer
		require.NoError(t, WriteNPY(&out, narrow))
		assert.Equal(t, want, tensor(t, write(t, out.Bytes())))
	}
	assert.ErrorContains(t, WriteNPY(new(bytes.Buffer), nil), "is nil")
}

func TestBadNPYFiles(t *testing.T) {
	sound := fixture(t, "vector")
	edited := func(old, with string) string { return write(t, bytes.Replace(sound, []byte(old), []byte(with), 1)) }
	for path, want := range map[string]string{
		"testdata/missing.npy":    "no such file",
		"testdata/object.npy":     "object array",
		"testdata/strings.npy":    "holds strings",
		"testdata/structured.npy": "structured array",
		"testdata/dates.npy":      `"M8[s]"`,

		write(t, nil):                  "truncated",
		write(t, sound[:9]):            "truncated",
		write(t, sound[:50]):           "truncated",
		write(t, sound[:len(sound)-1]): "23 of its 24 bytes",
		edited("NUMPY", "JUMPY"):       "not in NumPy's",
		edited("Y\x01", "Y\x04"):       "version 4",
		edited("Y\x01", "Y\x02"):       "header is damaged",
		edited("shape", "shade"):       "header is damaged",
		edited("(3,)", "(n,)"):         "not a dimension",
		edited("(3,)", "(-3)"):         "negative dimension",

		write(t, formatNPYHeader("f4", []int{1 << 40})): "smaller shape",
	} {
		_, err := Parse(path)
		assert.ErrorContains(t, err, want)
		assert.ErrorContains(t, err, path)
	}
}

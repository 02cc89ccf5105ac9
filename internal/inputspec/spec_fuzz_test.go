package inputspec

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"2x3", "x=2x3:int8:5", ":bool", "0x4:half", "-1x2", "4:uint8:300", "9999999999x9999999999", "n=", `{"a":[1,2.5]}`, "1e999",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), ".npy") {
			t.Skip("FuzzNPY reads files")
		}
		spec, err := Parse(text)
		if err != nil {
			require.ErrorContains(t, err, `input "`)
			return
		}
		body := namePrefix.ReplaceAllString(strings.TrimSpace(text), "")
		if shapeStart.MatchString(body) {
			n, err := parseNoise(body)
			require.NoError(t, err)
			if size, _ := torchbind.SizeOf(n.dtype, n.shape...); size > 1<<16 {
				t.Skip("too slow to make")
			}
		}
		first, err := spec.Value(1)
		require.NoError(t, err, "Parse accepted it")
		second, err := spec.Value(1)
		require.NoError(t, err)
		require.Equal(t, first, second)
	})
}

func FuzzNPY(f *testing.F) {
	for _, name := range []string{"float32", "fortran_big_endian", "complex_big_endian", "empty", "scalar", "version3", "structured"} {
		content, err := os.ReadFile("testdata/" + name + ".npy")
		require.NoError(f, err)
		f.Add(content)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		path := write(t, content)
		want, err := readNPY(path)
		require.Equal(t, err == nil, checkNPY(path) == nil, "the check and the read disagree: %v", err)
		if err != nil {
			return
		}
		require.Less(t, len(want.Bytes()), len(content))
		var saved bytes.Buffer
		require.NoError(t, WriteNPY(&saved, want))
		got, err := readNPY(write(t, saved.Bytes()))
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

// numbers gives the numbers in a decoded JSON array, in order, with booleans as 0 and 1.
func numbers(value any) (flat []float64) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			flat = append(flat, numbers(item)...)
		}
	case float64:
		flat = []float64{v}
	case bool:
		if flat = []float64{0}; v {
			flat[0] = 1
		}
	}
	return flat
}

func FuzzLiteralAsTensor(f *testing.F) {
	for _, seed := range []string{
		"3", "[[1,2],[3,4.5]]", "[[],[]]", "[[1],2]", "[true,2]", `["a"]`, `{"a":1,"a":2}`, "[1e300]", "[1] 2",
		strings.Repeat("[", 100) + "1" + strings.Repeat("]", 100),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := parseLiteral(text); err != nil {
			return
		}
		var plain any
		require.NoError(t, json.Unmarshal([]byte(text), &plain))
		if _, isString := plain.(string); isString {
			return
		}
		values, err := bind(t, []string{"Tensor"}, text)
		if err != nil {
			require.ErrorContains(t, err, "input ")
			return
		}
		if got, ok := values[0].(*torchbind.Tensor); ok {
			require.NoError(t, got.Err())
			want := numbers(plain)
			require.Equal(t, len(want), got.Len())
			for i, element := range got.Float64s() {
				require.InDelta(t, want[i], element, 1e-6*math.Abs(want[i])+1e-38)
			}
		}
	})
}

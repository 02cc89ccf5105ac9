package torchbind_test

import (
	"archive/zip"
	"encoding/binary"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

// echoModel writes a model whose forward takes anything and returns it.
func echoModel(t testing.TB) string {
	file, err := os.Create(filepath.Join(t.TempDir(), "echo.pt"))
	require.NoError(t, err)
	archive := zip.NewWriter(file)
	for name, text := range map[string]string{
		"code/__torch__.py": "class Echo(Module):\n  __parameters__ = []\n  __buffers__ = []\n" +
			"  def forward(self: __torch__.Echo, x: Any) -> Any:\n    return x\n",
		"data.pkl":      "\x80\x02c__torch__\nEcho\n)\x81}(ub.",
		"constants.pkl": "\x80\x02).",
		"version":       "3\n",
	} {
		w, err := archive.Create("echo/" + name)
		require.NoError(t, err)
		_, err = w.Write([]byte(text))
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	require.NoError(t, file.Close())
	return file.Name()
}

// A recipe is bytes that spell out a value. Past its end it reads as zeros.
type recipe []byte

func (r *recipe) take(n int) []byte {
	out := make([]byte, n)
	*r = (*r)[copy(out, *r):]
	return out
}

func (r *recipe) below(n int) int { return int(r.take(1)[0]) % n }

// value gives the next value, and how many levels it nests.
func (r *recipe) value() (_ any, depth int) {
	word := func() uint64 { return binary.LittleEndian.Uint64(r.take(8)) }
	kind := r.below(10)
	switch kind {
	case 0:
		return nil, 1
	case 1:
		return r.below(2) == 1, 1
	case 2:
		return int64(word()), 1
	case 3:
		return math.Float64frombits(word()), 1
	case 4:
		return complex(math.Float64frombits(word()), math.Float64frombits(word())), 1
	case 5:
		return string(r.take(r.below(20))), 1
	case 6:
		dtypes := []torchbind.DType{torchbind.Uint8, torchbind.BFloat16, torchbind.Float32, torchbind.Int64, torchbind.Complex128}
		dtype, shape := dtypes[r.below(len(dtypes))], make([]int, r.below(4))
		size := dtype.Size()
		for i := range shape {
			shape[i] = r.below(4)
			size *= shape[i]
		}
		return torchbind.FromBytes(dtype, r.take(size), shape...), 1
	}
	items, dict := make([]any, r.below(4)), torchbind.Dict{}
	for i := range items {
		item, below := r.value()
		items[i], depth = item, max(depth, below)
		dict = append(dict, torchbind.Entry{Key: []any{"key", int64(-1), ""}[i], Value: item})
	}
	return []any{items, torchbind.Tuple(items), dict}[kind-7], depth + 1
}

// exact rewrites a value so that equality means the same bits, those of a NaN included.
func exact(value any) any {
	switch v := value.(type) {
	case float64:
		return math.Float64bits(v)
	case complex128:
		return [2]any{exact(real(v)), exact(imag(v))}
	case *torchbind.Tensor:
		return [2]string{v.String(), string(v.Bytes())}
	case torchbind.Tuple:
		return torchbind.Tuple(exact([]any(v)).([]any))
	case []any:
		items := []any{}
		for _, item := range v {
			items = append(items, exact(item))
		}
		return items
	case torchbind.Dict:
		entries := torchbind.Dict{}
		for _, entry := range v {
			entries = append(entries, torchbind.Entry{Key: entry.Key, Value: exact(entry.Value)})
		}
		return entries
	}
	return value
}

func FuzzArgumentsComeBackUnchanged(f *testing.F) {
	model, err := fixture.CPU(f).Load(f.Context(), echoModel(f))
	require.NoError(f, err)
	defer model.Close()
	f.Add([]byte("\x07\x03\x01\x01\x05\x09nine\x00byte\x03\xff\xff\xff\xff\xff\xff\xff\xff"))
	f.Add([]byte("\x09\x03\x06\x02\x02\x01\x02eight by\x08\x00\x06\x04\x01\x00"))
	f.Add([]byte("\x08\x02\x02\x01\x02\x03\x04\x05\x06\x07\x80\x04"))
	f.Add([]byte(strings.Repeat("\x07\x01", torchbind.MaxDepth-1)))
	f.Add([]byte(strings.Repeat("\x07\x01", torchbind.MaxDepth)))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := recipe(data)
		want, depth := r.value()
		got, err := model.Call(t.Context(), want)
		if depth > torchbind.MaxDepth {
			require.ErrorIs(t, err, torchbind.ErrArgument)
			return
		}
		require.NoError(t, err)
		require.Equal(t, exact(want), exact(got))
	})
}

package torchbind_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

// A layer is a module with a class and a file of its own, as tracing leaves it.
type layer struct {
	number     int64
	parameters string // after x
	body       string
	inner      []layer // the attributes m0, m1 and so on
}

func (l layer) qualifier() string { return fmt.Sprintf("__torch__.___torch_mangle_%d", l.number) }
func (l layer) file() string      { return fmt.Sprintf("code/__torch__/___torch_mangle_%d.py", l.number) }

// save adds the code of the layer and those inside it to records, and gives its pickle.
func (l layer) save(records map[string]string) string {
	var attributes, state string
	for i, inner := range l.inner {
		attributes += fmt.Sprintf("  m%d : %s.Layer\n", i, inner.qualifier())
		state += fmt.Sprintf("X\x02\x00\x00\x00m%d%s", i, inner.save(records))
	}
	records[l.file()] = fmt.Sprintf("class Layer(Module):\n  __parameters__ = []\n  __buffers__ = []\n%s"+
		"  def forward(self: %s.Layer,\n    x: Tensor%s) -> Tensor:\n    %s\n", attributes, l.qualifier(), l.parameters, l.body)
	return "c" + l.qualifier() + "\nLayer\n)\x81}(" + state + "ub"
}

func saveLayers(t *testing.T, root layer) string {
	t.Helper()
	records := map[string]string{"version": "3\n", "constants.pkl": "\x80\x02)."}
	records["data.pkl"] = "\x80\x02" + root.save(records) + "."
	var saved bytes.Buffer
	archive := zip.NewWriter(&saved)
	for name, content := range records {
		w, err := archive.Create("model/" + name)
		require.NoError(t, err)
		_, err = io.WriteString(w, content)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	path := filepath.Join(t.TempDir(), "layers.pt")
	require.NoError(t, os.WriteFile(path, saved.Bytes(), 0o600))
	return path
}

// See Note [Twins].
func TestClassesWithOneTextKeepTheirOwnMeaningAndLines(t *testing.T) {
	device := fixture.CPU(t)
	for name, c := range map[string]struct {
		operator, by string // of the second callee; the first multiplies by 3
		want         float64
	}{
		"twins":           {"mul", "3.", 2 * 3 * 3},
		"another body":    {"add", "3.", -(-2*3 + 3)},
		"another default": {"mul", "5.", 2 * 3 * 5}, // which the compiler puts into the caller
	} {
		t.Run(name, func(t *testing.T) {
			caller := func(number int64, operator, by string) layer {
				return layer{number: number, body: "y = (self.m0).forward(x, )\n    return torch.neg(y)", inner: []layer{
					{number: number + 1, parameters: ", by: float=" + by, body: "return torch." + operator + "(x, by)"},
				}}
			}
			// The names differ in length by more than a line, so offsets that did not move would show.
			callers := []layer{caller(1, "mul", "3."), caller(1e18, c.operator, c.by)}
			model := load(t, device, saveLayers(t, layer{body: "return (self.m1).forward((self.m0).forward(x, ), )", inner: callers}))
			trace := startTrace(t, device, torchbind.TraceOptions{Sites: true})
			got, err := model.Call(t.Context(), torchbind.FromSlice([]float32{2}, 1))
			require.NoError(t, err)
			require.Equal(t, []float64{c.want}, got.(*torchbind.Tensor).Float64s())

			var negations []torchbind.Frame
			for _, e := range ofKind(trace.Drain(), torchbind.EventAlloc) {
				if e.Site != nil && e.Site.Operator == "aten::neg" {
					negations = append(negations, e.Site.Frames[0])
				}
			}
			require.Equal(t, []torchbind.Frame{
				{File: callers[0].file(), Line: 8, Function: "forward"}, {File: callers[1].file(), Line: 8, Function: "forward"},
			}, negations)
		})
	}
}

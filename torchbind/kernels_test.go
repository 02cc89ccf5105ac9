package torchbind_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

// A runner is one method of a resident model, and a lane for it.
type runner struct {
	*testing.T
	lane   *torchbind.Lane
	model  *torchbind.PagedModel
	method string
}

// newProduct gives a method that is one linear layer, with the weights as arguments.
func newProduct(t *testing.T, device *torchbind.Device) runner {
	const method = `  def layer(self: __torch__.Synthetic, x: Tensor, w: Tensor, b: Optional[Tensor]) -> Tensor:
    return torch.linear(x, w, b)
`
	return newRunner(t, device, fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 4, Methods: method}).Path, "layer")
}

func newRunner(t *testing.T, device *torchbind.Device, path, method string) runner {
	file, err := torchbind.OpenFile(path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	lane, err := device.NewLane(128 << 20)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, lane.Close()) })
	model, err := device.LoadPaged(t.Context(), file, torchbind.PagingOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	require.NoError(t, model.SwapIn(t.Context()))
	return runner{t, lane, model, method}
}

func (l runner) call(sharers int, args ...any) torchbind.Call {
	arguments, err := torchbind.NewArguments(args...)
	require.NoError(l, err)
	return torchbind.Call{
		Model: l.model, Method: l.method, Arguments: arguments, Interpret: true, Sharers: sharers, Confined: true, Kernels: true,
	}
}

// requireLibtorchsBits runs and replays a lone call with and without the kernels, and gives the size of each graph.
func (l runner) requireLibtorchsBits(args ...any) (with, without int64) {
	call := l.call(1, args...)
	call.Kernels = false
	want, err := l.lane.Run(l.Context(), call)
	require.NoError(l, err)
	var sizes []int64
	for _, call.Kernels = range []bool{true, false} {
		ran, err := l.lane.Run(l.Context(), call)
		require.NoError(l, err)
		require.NoError(l, fixture.Compare(ran, want, 0))
		graph, err := l.lane.Capture(call)
		require.NoError(l, err)
		replayed, err := graph.Replay(l.Context(), call.Arguments)
		require.NoError(l, err)
		require.NoError(l, fixture.Compare(replayed, want, 0))
		sizes = append(sizes, graph.DriverBytes())
		require.NoError(l, graph.Close())
	}
	return sizes[0], sizes[1]
}

func (l runner) values(result any, err error) []float32 {
	require.NoError(l, err)
	values, err := torchbind.Data[float32](result.(*torchbind.Tensor))
	require.NoError(l, err)
	return values
}

func isHopper(device *torchbind.Device) bool {
	return regexp.MustCompile(`H(100|200?|800)\b`).MatchString(device.Product())
}

func noise(seed uint64, count int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// One lost term of a split product would make the error 2e-4, and one sum of 4,096 on tensor cores 1e-5.
func TestSharedProductsKeepThePrecisionOfFloat32(t *testing.T) {
	device := fixture.GPU(t)
	for _, c := range []struct {
		rows, columns, terms int
		bias, split          bool
	}{
		{2, 1000, 300, true, false}, {128, 255, 4096, true, false}, {1024, 513, 258, true, false},
		{128, 1024, 4096, true, true}, {34, 257, 1300, true, true}, {130, 300, 2052, false, true},
		{1024, 512, 4096, true, true}, {1026, 772, 1028, false, true}, {4098, 4100, 260, true, true},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			l := newProduct(t, device)
			x, w, b := noise(1, c.rows*c.terms), noise(2, c.columns*c.terms), make([]float32, c.columns)
			args := []any{torchbind.FromSlice(x, 2, c.rows/2, c.terms), torchbind.FromSlice(w, c.columns, c.terms), nil}
			if c.bias {
				b = noise(3, c.columns)
				args[2] = torchbind.FromSlice(b, c.columns)
			}
			call := l.call(4, args...)
			alone, shared := l.values(l.lane.Run(t.Context(), l.call(1, args...))), l.values(l.lane.Run(t.Context(), call))
			graph, err := l.lane.Capture(call)
			require.NoError(t, err)
			defer graph.Close()

			for _, got := range [][]float32{shared, l.values(graph.Replay(t.Context(), call.Arguments))} {
				var wrong, size float64
				for i := len(got) - 1; i >= 0; i -= 37 {
					row, column := i/c.columns, i%c.columns
					want := dot(x[row*c.terms:][:c.terms], w[column*c.terms:][:c.terms]) + float64(b[column])
					wrong, size = wrong+math.Pow(float64(got[i])-want, 2), size+want*want
				}
				t.Logf("the error is %.1e", math.Sqrt(wrong/size))
				require.Less(t, math.Sqrt(wrong/size), 2e-6)
			}
			if c.split && isHopper(device) {
				require.NotEqual(t, alone[:100], shared[:100])
			}
			require.Equal(t, alone[:1000], l.values(l.lane.Run(t.Context(), l.call(1, args...)))[:1000], "the capture left a setting behind")
		})
	}
}

func TestSharedProductsKeepInfinitiesAndNaNs(t *testing.T) {
	const rows, columns, terms = 1024, 512, 256
	l := newProduct(t, fixture.GPU(t))
	x, w := noise(1, rows*terms), noise(2, columns*terms)
	x[5], x[terms+6], x[2*terms+7] = float32(math.Inf(1)), float32(math.Inf(-1)), math.Float32frombits(0x7f800001)
	w[9*terms+8], w[10*terms+5] = float32(math.Inf(1)), 1 // the second has no low term
	got := l.values(l.lane.Run(t.Context(), l.call(2, torchbind.FromSlice(x, rows, terms), torchbind.FromSlice(w, columns, terms), nil)))
	for i, y := range got[:8*columns] {
		want := dot(x[i/columns*terms:][:terms], w[i%columns*terms:][:terms])
		if math.IsNaN(want) || math.IsInf(want, 0) {
			require.Equal(t, fmt.Sprint(want), fmt.Sprint(y), i)
		} else {
			require.InDelta(t, want, y, 1e-3, i)
		}
	}
}

func TestASharedProductOfTheWrongShapeGivesLibtorchsError(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		l := newProduct(t, device)
		x, w := torchbind.FromSlice(noise(1, 1024*256), 1024, 256), torchbind.FromSlice(noise(2, 512*260), 512, 260)
		_, err := l.lane.Run(t.Context(), l.call(2, x, w, nil))
		require.ErrorIs(t, err, torchbind.ErrTorch)
		require.ErrorContains(t, err, "shapes cannot be multiplied")
	})
}

func TestALoneProductGivesLibtorchsBits(t *testing.T) {
	device := fixture.GPU(t)
	l, shorter := newProduct(t, device), 0
	for _, c := range []struct{ rows, columns, terms int }{
		{128, 1024, 1024}, {128, 4096, 1024}, {128, 1024, 4096}, {128, 768, 3072}, {197, 768, 768}, {77, 768, 3072},
		{32, 256, 256}, {33, 257, 1300}, {77, 512, 2048}, {256, 1000, 260}, {50, 9001, 768}, {197, 1024, 4096},
	} {
		x, b := torchbind.FromSlice(noise(1, c.rows*c.terms), 1, c.rows, c.terms), torchbind.FromSlice(noise(3, c.columns), c.columns)
		w := noise(2, c.columns*c.terms)
		// Any order of the sum suits this weight, and must not be taken for that of the next.
		l.requireLibtorchsBits(x, torchbind.FromSlice(make([]float32, len(w)), c.columns, c.terms), b)
		l.requireLibtorchsBits(x, torchbind.FromSlice(w, c.columns, c.terms), nil)
		if with, without := l.requireLibtorchsBits(x, torchbind.FromSlice(w, c.columns, c.terms), b); with < without {
			t.Logf("%+v takes fewer kernels", c)
			shorter++
		}
	}
	// A faulty kernel would fail its trials, and leave every shape to libtorch.
	require.Equal(t, isHopper(device), shorter > 0)
}

// The CPU declines every epilogue, which tests the rest of the rewritten graph.
func TestGatheringEpiloguesChangesNoResult(t *testing.T) {
	device := fixture.CPU(t)
	for _, name := range []string{"convnet", "densenet", "two_heads"} {
		c := fixture.Get(t, name)
		l := newRunner(t, device, c.Path, "forward")
		got, err := l.lane.Run(t.Context(), l.call(1, c.Calls[0].Args...))
		require.NoError(t, err)
		c.Check(t, device, c.Calls[0], got)
	}
}

func TestEpiloguesGiveLibtorchsBitsInFewerKernels(t *testing.T) {
	device := fixture.GPU(t)
	for _, name := range []string{"epilogues", "resnet", "mobilenet", "densenet", "deeplab"} {
		for _, form := range []string{"_scripted", "_traced"} {
			t.Run(name+form, func(t *testing.T) {
				c := fixture.FromZoo(t, name+form)
				l := newRunner(t, device, c.Path, "forward")
				with, without := l.requireLibtorchsBits(c.Calls[0].Args...)
				t.Logf("the graph has %.0f%% of the nodes", 100*float64(with)/float64(without))
				require.Less(t, with, without)
				l.requireLibtorchsBits(torchbind.FromSlice(noise(1, 33*3*64*64), 33, 3, 64, 64))
				if name == "resnet" { // cuDNN could pick another kernel for large planes
					l.requireLibtorchsBits(torchbind.FromSlice(noise(1, 3*1024*1024), 1, 3, 1024, 1024))
				}
			})
		}
	}
}

func TestEpiloguesKeepInfinitiesAndNaNs(t *testing.T) {
	l := newRunner(t, fixture.GPU(t), fixture.FromZoo(t, "epilogues_scripted").Path, "forward")
	image := noise(1, 3*3*64*64)
	image[0], image[3*64*64], image[2*3*64*64] = float32(math.NaN()), float32(math.Inf(1)), 3e38
	call := l.call(1, torchbind.FromSlice(image, 3, 3, 64, 64))
	got := l.values(l.lane.Run(t.Context(), call))
	call.Kernels = false
	require.Equal(t, fmt.Sprint(l.values(l.lane.Run(t.Context(), call))), fmt.Sprint(got))
}

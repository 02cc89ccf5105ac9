package torchbind_test

import (
	"context"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

func load(t *testing.T, device *torchbind.Device, path string) *torchbind.Model {
	t.Helper()
	model, err := device.Load(t.Context(), path)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, model.Close()) })
	return model
}

func TestEveryKindOfModelGivesPyTorchsAnswer(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.OnEachCase(t, device, func(t *testing.T, c fixture.Case) {
			model := load(t, device, c.Path)
			require.Equal(t, c.Stateful, model.Info().State != "", model.Info().State)
			require.Equal(t, c.WeightsBytes, model.Info().WeightsBytes)
			if c.Replayable {
				require.Empty(t, model.Info().Methods[0].NoReplay)
			}
			for _, failure := range c.Failures {
				_, err := model.CallMethod(t.Context(), failure.Method, failure.Args...)
				require.ErrorIs(t, err, torchbind.ErrTorch)
				if !device.IsCUDA() {
					require.ErrorContains(t, err, failure.Message)
				}
			}
			for _, call := range c.Calls {
				got, err := model.CallMethod(t.Context(), call.Method, call.Args...)
				require.NoError(t, err)
				c.Check(t, device, call, got)
			}
		})
	})
}

func TestSchema(t *testing.T) {
	info := load(t, fixture.CPU(t), fixture.Get(t, "args_defaults").Path).Info()
	forward, err := info.Method("forward")
	require.NoError(t, err)
	require.Equal(t, torchbind.Parameter{Name: "x", Type: "Tensor"}, forward.Parameters[0])
	require.Equal(t, torchbind.Parameter{Name: "mask", Type: "Optional[Tensor]", HasDefault: true}, forward.Parameters[1])
	require.Contains(t, forward.String(), "scale: float = ...")
	_, err = info.Method("backward")
	require.ErrorContains(t, err, `no method "backward"`)
}

func TestBadArgumentsNameTheCause(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		c := fixture.Get(t, "args_defaults")
		model, x := load(t, device, c.Path), c.Calls[0].Args[0]
		loop := []any{nil}
		loop[0] = loop
		for want, args := range map[string][]any{
			"argument 'x' is missing":             {},
			"too many":                            {x, nil, 1.0, nil, nil},
			"no argument named 'size'":            {x, torchbind.Named("size", 1)},
			"argument 'x' is given twice":         {x, torchbind.Named("x", x)},
			"'scale': expected float, got str":    {x, nil, "big"},
			"'x': expected Tensor, got a list":    {[]float32{1}},
			"positional argument follows a named": {torchbind.Named("x", x), 1},
			"chan int has no TorchScript form":    {make(chan int)},
			"takes 6 elements":                    {torchbind.FromSlice([]float32{1}, 2, 3)},
			"nests deeper than 64":                {loop},
			"past the largest TorchScript int":    {x, nil, uint64(1 << 63)},
		} {
			_, err := model.Call(t.Context(), args...)
			require.ErrorIs(t, err, torchbind.ErrArgument, want)
			require.ErrorContains(t, err, want)
		}

		_, err := model.Call(t.Context(), torchbind.FromSlice(make([]float32, 6), 2, 3))
		var raised *torchbind.Error
		require.ErrorAs(t, err, &raised)
		require.NotContains(t, raised.Message, "Traceback")
		require.Contains(t, raised.Trace, "Traceback")

		got, err := model.Call(t.Context(), c.Calls[0].Args...)
		require.NoError(t, err)
		c.Check(t, device, c.Calls[0], got)
	})
}

func TestGoSlicesAndMapsAreListsAndDicts(t *testing.T) {
	c := fixture.Get(t, "args_dicts")
	model := load(t, fixture.CPU(t), c.Path)
	for _, call := range c.Calls {
		tensors, weights := map[string]*torchbind.Tensor{}, map[int]float64{}
		for _, entry := range call.Args[0].(torchbind.Dict) {
			tensors[entry.Key.(string)] = entry.Value.(*torchbind.Tensor)
		}
		for _, entry := range call.Args[1].(torchbind.Dict) {
			weights[int(entry.Key.(int64))] = entry.Value.(float64)
		}
		got, err := model.Call(t.Context(), tensors, weights)
		require.NoError(t, err)
		for i, want := range call.Want.(torchbind.Tuple) {
			dict := got.(torchbind.Tuple)[i].(torchbind.Dict)
			require.Len(t, dict, len(want.(torchbind.Dict)))
			for _, entry := range want.(torchbind.Dict) {
				value, _ := dict.Get(entry.Key)
				fixture.RequireClose(t, value, entry.Value, 1e-5)
			}
		}
	}
}

func TestAModelCannotChangeTheCallersSlice(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		c := fixture.Get(t, "writes_input")
		input := c.Calls[0].Args[0].(*torchbind.Tensor)
		before := slices.Clone(input.Bytes())
		_, err := load(t, device, c.Path).Call(t.Context(), input)
		require.NoError(t, err)
		require.Equal(t, before, input.Bytes())
	})
}

func TestDeviceTensorsPassFromCallToCall(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		s := fixture.Synthetic(t, fixture.Spec{Seed: 1, Layers: 2, Width: 32})
		model, x := load(t, device, s.Path), s.Input(3, 1)
		input, err := device.Upload(t.Context(), x)
		require.NoError(t, err)
		once, err := model.CallOnDevice(t.Context(), "forward", input)
		require.NoError(t, err)
		require.Equal(t, []int{3, 32}, once.(*torchbind.DeviceTensor).Shape())
		twice, err := model.Call(t.Context(), once)
		require.NoError(t, err)
		fixture.RequireClose(t, twice, s.Want(s.Want(x)), 1e-4)

		require.NoError(t, model.Close())
		host, err := once.(*torchbind.DeviceTensor).Download(t.Context())
		require.NoError(t, err)
		fixture.RequireClose(t, host, s.Want(x), 1e-4)
		torchbind.CloseAll([]any{input, once})
		fixture.RequireReleased(t, device)
	})
}

func TestUseAfterCloseIsAnError(t *testing.T) {
	device, c := fixture.CPU(t), fixture.Get(t, "mlp")
	model := load(t, device, c.Path)
	tensor, err := device.Upload(t.Context(), c.Calls[0].Args[0].(*torchbind.Tensor))
	require.NoError(t, err)

	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for range 10_000 {
				if _, err := model.Call(t.Context(), tensor); err != nil {
					assert.ErrorIs(t, err, torchbind.ErrClosed)
					return
				}
			}
		})
	}
	for range 2 {
		require.NoError(t, tensor.Close())
	}
	_, err = model.Call(t.Context(), tensor)
	require.ErrorIs(t, err, torchbind.ErrClosed)
	_, err = tensor.Download(t.Context())
	require.ErrorIs(t, err, torchbind.ErrClosed)
	for range 2 {
		require.NoError(t, model.Close())
	}
	callers.Wait()
	_, err = model.Call(t.Context(), c.Calls[0].Args...)
	require.ErrorIs(t, err, torchbind.ErrClosed)
	_, err = new(torchbind.Model).Call(t.Context())
	require.ErrorIs(t, err, torchbind.ErrClosed)
}

func TestACallReturnsWhenItsContextEnds(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		c := fixture.Get(t, "spin")
		model := load(t, device, c.Path)
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Millisecond)
		defer cancel()
		_, err := model.CallOnDevice(ctx, "forward", c.Calls[0].Args[0], 30_000)
		require.ErrorIs(t, err, context.DeadlineExceeded)

		got, err := model.Call(t.Context(), c.Calls[0].Args...)
		require.NoError(t, err)
		c.Check(t, device, c.Calls[0], got)
		require.NoError(t, model.Close())
		fixture.RequireReleased(t, device)
	})
}

func TestADamagedWeightIsRefused(t *testing.T) {
	s := fixture.Synthetic(t, fixture.Spec{Layers: 2, Width: 64})
	data, err := os.ReadFile(s.Path)
	require.NoError(t, err)
	data[1000] ^= 1
	require.NoError(t, os.WriteFile(s.Path, data, 0o600))
	_, err = fixture.CPU(t).Load(t.Context(), s.Path)
	require.ErrorIs(t, err, torchbind.ErrCorrupt)
	fixture.RequireReleased(t, fixture.CPU(t))
}

package torchbind_test

import (
	"encoding/json"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

func TestTrainingStepsMatchPyTorch(t *testing.T) {
	text, err := os.ReadFile("testdata/spiky_trained.json")
	require.NoError(t, err)
	var want map[torchbind.Optimizer][]float32
	require.NoError(t, json.Unmarshal(text, &want))
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		for optimizer, states := range map[torchbind.Optimizer]int64{torchbind.SGD: 1, torchbind.Adam: 2} {
			ctx, model := t.Context(), openModel(t, device, "testdata/spiky_scripted.pt")
			weights := model.Info().WeightsBytes
			trace := startTrace(t, device, torchbind.TraceOptions{Sites: true})
			var events []torchbind.Event
			live := func(purpose torchbind.Purpose) int64 {
				events = append(events, trace.Drain()...)
				return liveBytes(events)[purpose]
			}
			for range 3 {
				result, err := model.CallWithGradients(ctx, "forward", onesOf(1))
				require.NoError(t, err)
				require.EqualValues(t, 3*64*4, live(torchbind.PurposeOperator), "each tanh saves its result")
				require.NoError(t, model.Backward(ctx, result))
				torchbind.CloseAll(result)
				require.Zero(t, live(torchbind.PurposeOperator))
				require.Equal(t, weights, live(torchbind.PurposeBackward))
				require.NoError(t, model.Step(ctx, optimizer, 1e-3))
				require.Equal(t, states*weights, live(torchbind.PurposeOptimizer))
				require.NoError(t, model.FreeGradients(ctx))
				require.Zero(t, live(torchbind.PurposeBackward))
			}
			require.NoError(t, model.FreeOptimizer(ctx))
			require.Zero(t, live(torchbind.PurposeOptimizer))
			require.True(t, slices.ContainsFunc(events, func(e torchbind.Event) bool {
				return e.Site != nil && e.Site.Operator == "TanhBackward0"
			}))
			got, err := model.Call(ctx, onesOf(1))
			require.NoError(t, err)
			fixture.RequireClose(t, got, torchbind.FromSlice(want[optimizer], 1, 64), 1e-4)
		}
	})
}

func TestTrainingOutOfOrderIsAnError(t *testing.T) {
	ctx, model := t.Context(), openModel(t, fixture.CPU(t), "testdata/spiky_traced.pt")
	plain, err := model.CallOnDevice(ctx, "forward", onesOf(1))
	require.NoError(t, err)
	defer torchbind.CloseAll(plain)
	require.ErrorContains(t, model.Backward(ctx, plain), "gradients off")
	require.ErrorContains(t, model.Step(ctx, torchbind.Adam, 0), "run a backward pass first")
	require.ErrorContains(t, model.Step(ctx, "lion", 0), `"lion" is not sgd or adam`)
	require.ErrorContains(t, model.Step(ctx, torchbind.SGD, -1), "learning rate")

	result, err := model.CallWithGradients(ctx, "forward", onesOf(1))
	require.NoError(t, err)
	require.NoError(t, model.Backward(ctx, result))
	require.ErrorContains(t, model.Backward(ctx, result), "a second time")
	torchbind.CloseAll(result)
	require.ErrorIs(t, model.Backward(ctx, result), torchbind.ErrClosed)
}

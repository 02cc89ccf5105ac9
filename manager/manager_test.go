package manager_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestNewRefusesWhatItCannotDo(t *testing.T) {
	for _, config := range []manager.Config{{}, {Device: "cpu", Budget: -1}, {Device: "cpu", Lanes: 1000}} {
		_, err := manager.New(config)
		require.ErrorIs(t, err, manager.ErrConfig)
	}
	_, err := manager.New(manager.Config{Device: "cuda:99"})
	require.ErrorIs(t, err, torchbind.ErrNoDevice)

	start(t, fixture.CPU(t), manager.Config{})
	_, err = manager.New(manager.Config{Device: "cpu"})
	require.ErrorIs(t, err, manager.ErrDeviceBusy)
}

func TestDefaultBudgetsComeFromFreeMemory(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		stats := start(t, device, manager.Config{}).Stats()
		require.Positive(t, stats.Budget)
		if device.IsCUDA() {
			free, _, err := device.Memory()
			require.NoError(t, err)
			require.InEpsilon(t, 0.9*float64(free), stats.Budget, 0.02)
			require.Positive(t, stats.HostBudget)
		}
	})
}

func TestErrorsAreTyped(t *testing.T) {
	device, ctx := fixture.CPU(t), t.Context()
	h := start(t, device, manager.Config{Budget: roomFor(device, 1)})
	h.add("a")

	_, err := h.Infer(ctx, "b")
	for _, err := range []error{err, h.Evict(ctx, "b"), h.Pin(ctx, "b"), h.Unpin("b"), h.Prefetch(ctx, "b"), h.Unregister(ctx, "b")} {
		require.ErrorIs(t, err, manager.ErrNotFound)
	}
	_, err = h.Infer(ctx, "a")
	require.ErrorIs(t, err, torchbind.ErrArgument)
	_, err = h.InferMethod(ctx, "a", "backward")
	require.ErrorIs(t, err, torchbind.ErrArgument)
	_, err = h.Infer(ctx, "a", torchbind.FromSlice([]float32{1, 2, 3}))
	require.ErrorIs(t, err, torchbind.ErrTorch)

	text := filepath.Join(t.TempDir(), "text.pt")
	require.ErrorIs(t, h.Register(ctx, "b", text), os.ErrNotExist)
	require.NoError(t, os.WriteFile(text, []byte("not a model"), 0o600))
	require.ErrorIs(t, h.Register(ctx, "b", text), torchbind.ErrFormat)
	huge := fixture.Synthetic(t, fixture.Spec{Layers: 9, Width: 1024})
	require.ErrorIs(t, h.Register(ctx, "b", huge.Path), manager.ErrTooLarge)
	require.ErrorIs(t, h.Register(ctx, "a", h.models["a"].Path, manager.WithExample(1)), torchbind.ErrArgument)
	h.call("a")

	require.NoError(t, h.Close())
	_, err = h.Infer(ctx, "a")
	for _, err := range []error{err, h.Health(), h.Register(ctx, "b", h.models["a"].Path), h.Unregister(ctx, "a"), h.SetBudget(ctx, 1)} {
		require.ErrorIs(t, err, manager.ErrClosed)
	}
}

func TestAModelLoadsOnceOnDemand(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
		h := start(t, device, manager.Config{})
		h.add("a")
		require.Zero(t, h.model("a").Loads)
		var callers errgroup.Group
		for i := range uint64(32) {
			callers.Go(func() error { return h.try(t.Context(), "a", 1, i) })
		}
		require.NoError(t, callers.Wait())
		require.NoError(t, h.EvictTo(t.Context(), "a", manager.TierFile))
		h.call("a")
		stats := h.model("a")
		require.Equal(t, []int64{1, 2, 33}, []int64{stats.Loads, stats.SwapIns, stats.Calls})
		require.NoError(t, h.Close())
	})
}

func TestExamplesKeepSlowWorkOffLiveCalls(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Lanes: 2})
		h.addSpec("a", fixture.Spec{Layers: 3, Width: 256}, manager.WithExample(torchbind.FromSlice(make([]float32, 256), 1, 256)))
		want := h.model("a").Counters
		h.call("a", "a", "a", "a")
		if want.Calls += 4; device.IsCUDA() {
			want.Replays += 4
		}
		require.Equal(t, want, h.model("a").Counters)
	})
}

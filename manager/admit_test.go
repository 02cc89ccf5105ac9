package manager_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func eventually(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, 30*time.Second, time.Millisecond)
}

func TestARunningCallOutlivesItsCallerAndKeepsItsModel(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{})
		c := fixture.Get(t, "spin")
		require.NoError(t, h.Register(t.Context(), "spin", c.Path))
		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() {
			_, err := h.Infer(ctx, "spin", c.Calls[0].Args[0], 100_000)
			done <- err
		}()
		eventually(t, func() bool { return h.Stats().Reserved > 0 && h.Stats().Running == 1 })
		cancel()
		require.ErrorIs(t, <-done, context.Canceled)

		require.NoError(t, h.Evict(t.Context(), "spin"))
		require.Equal(t, int64(1), h.model("spin").Calls, "Evict returned before the call had ended")
	})
}

func TestALargeInputEvictsOthersOrIsRefused(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		budget := roomFor(device, 3)
		h := start(t, device, manager.Config{Budget: budget})
		h.add("a", "b")
		h.addSpec("narrow", fixture.Spec{Layers: 2, Width: 64})
		h.warm("a", "b", "narrow")
		h.call("a", "b", "narrow")
		rows := func(bytes int64) int { return int(bytes / 4 / 64) }

		// A call holds at least its input and one activation, and no more than three such tensors.
		require.NoError(t, h.try(t.Context(), "narrow", rows(unit(device)*9/8), 1))
		require.NotContains(t, h.resident(), "a")
		for _, bytes := range []int64{2*unit(device) + mib, budget + mib} {
			_, err := h.Infer(t.Context(), "narrow", torchbind.FromSlice(make([]float32, bytes/4), rows(bytes), 64))
			require.ErrorIs(t, err, manager.ErrTooLarge)
			require.LessOrEqual(t, h.Stats().Used, budget)
		}
		h.call("a", "b", "narrow", "a", "b")
		require.Equal(t, []string{"a", "b", "narrow"}, h.resident())
	})
}

func TestStateIsKeptAndItsCallsAreSerialised(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Budget: roomFor(device, 1), Lanes: 3})
		h.add("other")
		model := h.addSpec("counter", fixture.Spec{Layers: int(unit(device) / (4 * mib)), Width: 1024, Counter: true})
		counts := make([]int64, 48)
		var callers errgroup.Group
		for i := range counts {
			callers.Go(func() error {
				got, err := h.Infer(t.Context(), "counter", model.Input(1, 0))
				if err != nil {
					return err
				}
				counts[i] = got.(torchbind.Tuple)[1].(int64)
				return h.try(t.Context(), "other", 1, uint64(i))
			})
		}
		require.NoError(t, callers.Wait())
		slices.Sort(counts)
		for i, count := range counts {
			require.Equal(t, int64(i+1), count)
		}
		require.Positive(t, h.model("counter").Evictions)
		require.Contains(t, h.model("counter").State, "count")
	})
}

func TestACallThatMayHaveWrittenStateIsNotRerun(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Budget: roomFor(device, 1)})
		h.addSpec("counter", fixture.Spec{Layers: 2, Width: 64, Counter: true})
		bytes := unit(device) * 5 / 4
		_, err := h.Infer(t.Context(), "counter", torchbind.FromSlice(make([]float32, bytes/4), int(bytes/4/64), 64))
		require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
		require.Equal(t, int64(1), h.model("counter").Shortages)
		h.call("counter")
	})
}

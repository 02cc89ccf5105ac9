package manager_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// allState is a model of 40 MiB that runs a statement on each of its weights.
func allState(statement string) fixture.Spec {
	spec := fixture.Spec{Layers: 10, Width: 1024}
	for i := range spec.Layers {
		spec.Prelude = append(spec.Prelude, fmt.Sprintf(statement, i))
	}
	return spec
}

func TestStateThatCannotFitFailsNoOtherModel(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{Budget: 64 * mib})
	h.addSpec("small", fixture.Spec{Layers: 1, Width: 64})
	for _, name := range []string{"a", "b"} {
		h.addSpec(name, allState("_ = torch.mul_(self.w%[1]d, 1)"))
	}
	for range 2 {
		h.call("a", "small")
		require.ErrorIs(t, h.try(t.Context(), "b", 1, 0), manager.ErrTooLarge)
		require.ErrorIs(t, h.Register(t.Context(), "a", h.models["b"].Path), manager.ErrTooLarge)
	}
	require.NoError(t, h.Unregister(t.Context(), "a"))
	h.call("b")
}

func TestReplacedStateIsChargedOnce(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{Budget: 64 * mib})
	model := h.addSpec("a", allState("self.w%[1]d = torch.mul(self.w%[1]d, 1)"))
	h.call("a", "a", "a")
	require.NoError(t, h.device.EmptyCache())
	require.InEpsilon(t, model.Bytes, h.Stats().Used, 0.13) // blocks are rounded up by at most an eighth
}

func TestAModelWithStateDoesNotStarveTwice(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		h := start(t, device, manager.Config{Budget: roomFor(device, 3)})
		// Its input says how many floats of scratch memory to take.
		h.addSpec("greedy", fixture.Spec{Layers: 1, Width: 1, Counter: true, Prelude: []string{
			"x = torch.add(x, torch.sum(torch.new_zeros(x, [int(x)])))",
		}}, manager.WithExample(torchbind.FromSlice([]float32{1}, 1, 1)))
		h.add("a", "b")
		h.warm("a", "b")
		h.call("a", "b")
		floats := torchbind.FromSlice([]float32{float32(5 * unit(device) / 2 / 4)}, 1, 1)
		_, err := h.Infer(t.Context(), "greedy", floats)
		require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
		_, err = h.Infer(t.Context(), "greedy", floats)
		require.NoError(t, err)
	})
}

func TestNoOtherCallTakesTheRoomOfOneWithState(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		budget := 8 * unit(device)
		h := start(t, device, manager.Config{Budget: budget, Lanes: 2})
		scalar := func(x int64) *torchbind.Tensor { return torchbind.FromSlice([]float32{float32(x)}, 1, 1) }
		dawdle := func(turns int) string { return fmt.Sprintf("for i in range(%d):", turns) }
		const turn, use = "  x = torch.neg(x)", "x = torch.add(x, torch.sum(scratch))"
		// The counter takes a quarter of the budget at its end. The other holds as many floats as its input says, throughout.
		h.addSpec("counter", fixture.Spec{Layers: 1, Width: 1, Counter: true, Prelude: []string{
			dawdle(20_000), turn, fmt.Sprintf("scratch = torch.new_zeros(x, [%d])", budget/4/4), use,
		}}, manager.WithExample(scalar(1)))
		h.addSpec("greedy", fixture.Spec{Layers: 1, Width: 1, Prelude: []string{
			"scratch = torch.new_zeros(x, [int(x)])", dawdle(80_000), turn, use,
		}}, manager.WithExample(scalar(1)))

		for _, order := range [][]string{{"counter", "greedy"}, {"greedy", "counter"}} {
			var callers errgroup.Group
			var began atomic.Bool
			for _, name := range order {
				callers.Go(func() error {
					defer began.Store(true)
					_, err := h.Infer(t.Context(), name, scalar(budget*13/16/4))
					return err
				})
				eventually(t, func() bool { return began.Load() || h.Stats().Running > 0 })
			}
			require.NoError(t, callers.Wait(), order)
		}
		require.Zero(t, h.model("counter").Shortages)
	})
}

func TestEvictEndsUnderSteadyTraffic(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{})
	h.addSpec("a", fixture.Spec{Layers: 4, Width: 256})
	h.call("a")
	stop := traffic(t, func(i int) error { return h.try(t.Context(), "a", 8, uint64(i)) })
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range 20 {
		require.NoError(t, h.Evict(ctx, "a"))
	}
	require.NoError(t, stop())
	require.Positive(t, h.model("a").Evictions)
}

func TestAFailedPinUndoesNoOther(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{})
	h.add("a")
	require.NoError(t, h.Pin(t.Context(), "a"))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, h.Pin(ctx, "a"), context.Canceled)
	require.True(t, h.model("a").Pinned)
}

package manager_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestLanesAreSizedFromTheBudget(t *testing.T) {
	device := fixture.GPU(t)
	for budget, want := range map[int64]int{512 * mib: 1, 3072 * mib: 3, 20480 * mib: 8} {
		h := start(t, device, manager.Config{Budget: budget})
		require.Equal(t, want, h.Stats().Lanes)
		require.NoError(t, h.Close())
	}
}

func TestTheCPUHasNoMoreLanesThanThreads(t *testing.T) {
	device := fixture.CPU(t)
	for _, c := range []struct{ threads, budget, want int }{{1, 4096, 1}, {4, 4096, 4}, {4, 600, 2}, {4, 100, 1}, {12, 4096, 8}} {
		useThreads(t, c.threads)
		h := start(t, device, manager.Config{Budget: int64(c.budget) * mib})
		require.Equal(t, c.want, h.Stats().Lanes, "%+v", c)
		require.NoError(t, h.Close())
	}
}

func TestACallThatIsAloneGivesLibtorchsBitsAfterACrowd(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		useThreads(t, 4)
		h := start(t, device, manager.Config{Lanes: 4})
		model := h.addSpec("a", fixture.Spec{Layers: 2, Width: 2048})
		var callers errgroup.Group
		for seed := range uint64(32) {
			callers.Go(func() error { return h.try(t.Context(), "a", 64, seed) })
		}
		require.NoError(t, callers.Wait())

		reference, err := device.LoadReference(model.Path)
		require.NoError(t, err)
		defer reference.Close()
		for seed := range uint64(4) {
			want, _, err := reference.Call(torchbind.Interpreter, model.Input(64, seed))
			require.NoError(t, err)
			got, err := h.Infer(t.Context(), "a", model.Input(64, seed))
			require.NoError(t, err)
			fixture.RequireClose(t, got, want, 0)
		}
	})
}

// A long sum is split among the threads, so its last bits tell how many there were.
func TestCallsThatRunTogetherDivideTheThreads(t *testing.T) {
	device := fixture.CPU(t)
	spec := fixture.Spec{Layers: 1, Width: 64, Prelude: []string{"x = torch.mul(x, torch.div(torch.sum(x), 1000.))"}}
	model := fixture.Synthetic(t, spec)
	reference, err := device.LoadReference(model.Path)
	require.NoError(t, err)
	defer reference.Close()
	var x *torchbind.Tensor
	wants := map[int]any{}
	for seed := uint64(0); x == nil || fixture.Compare(wants[1], wants[2], 0) == nil; seed++ {
		require.Less(t, seed, uint64(50), "no input tells one thread from two")
		x = model.Input(1<<14, seed)
		for _, threads := range []int{1, 2} {
			useThreads(t, threads)
			wants[threads], _, err = reference.Call(torchbind.Interpreter, x)
			require.NoError(t, err)
		}
	}

	for threads, disable := range map[int]bool{1: false, 2: true} {
		h := start(t, device, manager.Config{Lanes: 2, DisableSharing: disable})
		require.NoError(t, h.Register(t.Context(), "a", model.Path, manager.WithExample(x)))
		first, second, results := h.HoldLane(), h.HoldLane(), make(chan any, 2)
		for range 2 {
			go func() {
				got, _ := h.Infer(t.Context(), "a", x)
				results <- got
			}()
		}
		eventually(t, func() bool { return h.Stats().Waiting == 2 })
		first() // its call has another admitted beside it
		fixture.RequireClose(t, <-results, wants[threads], 0)
		fixture.RequireClose(t, <-results, wants[2], 0)
		second()
		require.NoError(t, h.Close())
	}
}

func TestASteadySignatureIsCapturedOnEveryLane(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Lanes: 4})
	h.addSpec("a", fixture.Spec{Layers: 3, Width: 256})
	h.call("a", "a", "a") // the first lane has a second graph, for a call that is alone
	require.Equal(t, manager.Counters{Calls: 3, Replays: 2, Captures: 4 + 1, Loads: 1, SwapIns: 1, MovedBytes: 3 << 18}, h.Stats().Counters)

	var callers errgroup.Group
	for seed := range uint64(64) {
		callers.Go(func() error { return h.try(t.Context(), "a", 1, seed) })
	}
	require.NoError(t, callers.Wait())
	require.Equal(t, []int64{2 + 64, 4 + 1}, []int64{h.Stats().Replays, h.Stats().Captures})
}

func TestSignaturesThatSeldomRecurAreNotCaptured(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Lanes: 2})
	h.addSpec("a", fixture.Spec{Layers: 3, Width: 256})
	for round := range uint64(7) {
		require.Zero(t, h.Stats().Captures)
		for batch := 1; batch <= 20; batch++ {
			require.NoError(t, h.try(t.Context(), "a", batch, round))
		}
	}
	require.Equal(t, int64(20), h.Stats().Captures)
}

func TestAPrefetchLeavesACallAlone(t *testing.T) {
	device := fixture.GPU(t)
	h := start(t, device, manager.Config{Lanes: 2})
	biased := "x = torch.linear(x, self.w0, torch.select(self.w0, 0, 0))"
	model := h.addSpec("a", fixture.Spec{Layers: 1, Width: 2048, Prelude: []string{biased}})
	h.addSpec("b", fixture.Spec{Layers: 1, Width: 64})
	want, err := h.Infer(t.Context(), "a", model.Input(64, 1))
	require.NoError(t, err)

	release := h.HoldLoads()
	var prefetch errgroup.Group
	prefetch.Go(func() error { return h.Prefetch(t.Context(), "b") })
	eventually(t, func() bool { return h.Stats().Waiting == 1 })
	got, err := h.Infer(t.Context(), "a", model.Input(64, 1))
	release()
	require.NoError(t, errors.Join(err, prefetch.Wait()))
	fixture.RequireClose(t, got, want, 0)
}

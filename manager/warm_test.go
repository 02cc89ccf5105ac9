package manager_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
)

func TestLanesAreSizedFromTheBudget(t *testing.T) {
	device := fixture.GPU(t)
	for budget, want := range map[int64]int{512 * mib: 1, 3072 * mib: 3, 20480 * mib: 8} {
		h := start(t, device, manager.Config{Budget: budget})
		require.Equal(t, want, h.Stats().Lanes)
		require.NoError(t, h.Close())
	}
}

func TestASteadySignatureIsCapturedOnEveryLane(t *testing.T) {
	h := start(t, fixture.GPU(t), manager.Config{Lanes: 4})
	h.addSpec("a", fixture.Spec{Layers: 3, Width: 256})
	h.call("a", "a", "a")
	require.Equal(t, manager.Counters{Calls: 3, Replays: 2, Captures: 4, Loads: 1, SwapIns: 1, MovedBytes: 3 << 18}, h.Stats().Counters)

	var callers errgroup.Group
	for seed := range uint64(64) {
		callers.Go(func() error { return h.try(t.Context(), "a", 1, seed) })
	}
	require.NoError(t, callers.Wait())
	require.Equal(t, []int64{2 + 64, 4}, []int64{h.Stats().Replays, h.Stats().Captures})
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

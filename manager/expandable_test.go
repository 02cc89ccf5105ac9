package manager_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/allocconf"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func TestTheCapHoldsAtEverySize(t *testing.T) {
	device := fixture.GPU(t)
	tensor := torchbind.FromSlice(make([]byte, 11*mib))
	defer func() { require.NoError(t, device.SetMemoryCap(torchbind.NoCap)) }()
	for limit := int64(12 * mib); limit <= 64*mib; limit += 4 * mib {
		require.NoError(t, device.SetMemoryCap(limit))
		var held []any
		uploaded, err := device.Upload(t.Context(), tensor)
		for ; err == nil; uploaded, err = device.Upload(t.Context(), tensor) {
			held = append(held, uploaded)
		}
		require.ErrorIs(t, err, torchbind.ErrOutOfMemory)
		stats, err := device.Stats()
		torchbind.CloseAll(held)
		fixture.RequireReleased(t, device)
		require.NoError(t, err)
		require.LessOrEqual(t, stats.Reserved, limit)
		require.Greater(t, stats.Reserved, limit-40*mib)
	}
}

func TestGraphPoolsOutlastEmptying(t *testing.T) {
	device := fixture.GPU(t)
	h := start(t, device, manager.Config{EmptyCache: manager.EmptyEveryCall()})
	h.addSpec("a", fixture.Spec{Layers: 2, Width: 1024})
	const batch = 1024 // each tensor takes 4 MiB, and two are live at once
	for seed := range uint64(4) {
		require.NoError(t, h.try(t.Context(), "a", batch, seed))
	}
	require.EqualValues(t, 3, h.Stats().Replays)
	stats, err := device.Stats()
	require.NoError(t, err)
	require.GreaterOrEqual(t, stats.GraphPools, int64(8*mib))
	require.LessOrEqual(t, stats.GraphPools, stats.Reserved-stats.Allocated)
}

// The setting is read at start-up, so these tests run again in a process of their own.
func TestWithExpandableSegments(t *testing.T) {
	fixture.GPU(t)
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v",
		"-test.run=^Test(TheCapHolds|GraphPools|Cache|TheBudgetCanBeLent|ALargeInput|TheLeastRecently)/cuda")
	child.Env = allocconf.Environ(true)
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: TestCachePoliciesKeepTheBudget/cuda")
}

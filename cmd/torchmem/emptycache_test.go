package main

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/bench/emptycache"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/torchbind"
)

// The benchmark starts its own binary again, which here is the test's.
func init() {
	if slices.Contains(os.Args, "--one-process") {
		main()
	}
}

func TestBenchEmptyCacheComparesThePolicies(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		// Each call makes a tensor of 1 MiB for each sample.
		model := fixture.Synthetic(t, fixture.Spec{Layers: 4, Width: 1024, Prelude: []string{"x = torch.mean(torch.repeat(x, [256, 1, 1]), [0])"}})
		plot := filepath.Join(t.TempDir(), "plot.svg")
		got := decode[emptycache.Result](t, "bench", "empty-cache", model.Path, "-i", "1x1024", "--device", device.String(),
			"--rounds", "1", "--calls", "4", "--every", "2", "--pause", "5ms", "--plot", plot)
		require.FileExists(t, plot)
		require.NotEmpty(t, got.Recommendation.Reasons)

		var names []string
		for _, s := range got.Scenarios {
			names = append(names, s.Workload+" "+s.Segments)
			require.Less(t, *s.MaxError, 1e-4)
			require.Len(t, s.Policies, 5)
			never, every, always := s.Policies[1], s.Policies[3], s.Policies[4]
			require.LessOrEqual(t, never.PeakBytes, s.Budget)
			switch s.Workload {
			case emptycache.Fixed:
				require.Equal(t, []float64{0, 0.5, 1}, []float64{never.Empties, every.Empties, always.Empties})
			case emptycache.Changing:
				require.Greater(t, never.IdleBytes, always.IdleBytes)
				if s.Segments == emptycache.Standard { // an expandable one has room for 8 MiB beside cuBLAS's workspace
					require.GreaterOrEqual(t, never.IdleBytes-always.IdleBytes, int64(8<<20))
				}
				require.Greater(t, always.DriverAllocations, never.DriverAllocations)
			case emptycache.Replayed:
				require.Zero(t, always.DriverAllocations)
			}
		}
		want := []string{"fixed standard", "changing standard", "crowded standard"}
		if device.IsCUDA() {
			want = []string{"fixed standard", "changing standard", "replayed standard", "fixed expandable", "changing expandable", "replayed expandable"}
		}
		require.Subset(t, names, want)
	})
}

func TestBenchEmptyCacheWithAFixedBatch(t *testing.T) {
	model := fixture.Synthetic(t, fixture.Spec{Layers: 1, Width: 4, Prelude: []string{"x = torch.view(x, [1, 4])"}})
	out := succeed(t, "bench", "empty-cache", model.Path, "-i", "1x4", "--device", "cpu", "--rounds", "1", "--calls", "1", "--pause", "1ms", "--plot=")
	require.Contains(t, out, "Left out: changing and crowded, because batch 5 fails")
	require.Contains(t, out, "Recommended: ")
}

package track_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/track"
	"github.com/torchmem/torchmem/torchbind"
)

func TestEachStageHasItsOwnPeak(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.RequireReleased(t, device)
		require.NoError(t, device.ResetPeakStats())
		tracker, other := start(t, device), start(t, device)
		spike := func(size int) {
			require.NoError(t, zeros(t, device, size*mib/4).Close())
			require.NoError(t, device.EmptyCache())
		}
		outer := tracker.Stage("outer")
		spike(64)
		early := outer.Stage("inner")
		spike(32)
		crossing := other.Stage("crossing") // begins inside one stage and ends after it
		spike(12)
		require.EqualValues(t, 32*mib, early.End().Peak.Allocated)
		late := outer.Stage("inner")
		spike(16)
		zeros(t, device, 256)
		require.EqualValues(t, 16*mib, late.End().Peak.Allocated)
		require.EqualValues(t, 16*mib, crossing.End().Peak.Allocated)
		stats, err := device.Stats()
		require.NoError(t, err)
		require.EqualValues(t, 64*mib, stats.PeakAllocated)
		require.NoError(t, device.ResetPeakStats())
		require.Equal(t, torchbind.Level{Allocated: 64 * mib, InUse: 64 * mib, Held: stats.PeakReserved}, outer.End().Peak)
		require.Regexp(t, `\nouter +1 +\S+ +64.0 MiB +64.0 MiB +1.0 KiB .*\n  inner +2 +\S+ +32.0 MiB +32.0 MiB +1.0 KiB `,
			tracker.Report().String())
	})
}

func TestTrackingALiveManager(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.RequireReleased(t, device)
		ctx, tracker := t.Context(), start(t, device)
		m, err := manager.New(manager.Config{Device: device.String(), Lanes: 2})
		require.NoError(t, err)
		defer m.Close()
		models := map[string]fixture.Model{
			"plain":   fixture.Synthetic(t, fixture.Spec{Seed: 1, Layers: 2, Width: 1024}),
			"counter": fixture.Synthetic(t, fixture.Spec{Seed: 2, Layers: 2, Width: 512, Counter: true}),
		}
		for name, model := range models {
			require.NoError(t, m.Register(ctx, name, model.Path))
		}
		require.NoError(t, device.ResetPeakStats())
		const callers, calls = 2, 12
		serve := tracker.Stage("serve")
		var group sync.WaitGroup
		for range callers {
			for name, model := range models {
				group.Go(func() {
					for i := range calls {
						stage := serve.Stage(name)
						_, err := m.Infer(ctx, name, model.Input(4, 0))
						assert.NoError(t, err)
						assert.GreaterOrEqual(t, stage.End().Peak.InUse, model.Bytes)
						if i%4 == 1 {
							tracker.Track()
							assert.NoError(t, m.Evict(ctx, name))
						}
					}
				})
			}
		}
		group.Wait()
		stats, err := device.Stats()
		require.NoError(t, err)
		require.Equal(t, stats.PeakAllocated, serve.End().Peak.Allocated)
		require.Equal(t, device.IsCUDA(), m.Stats().Replays > 0)
		for _, summary := range tracker.Report().Stages[0].Stages {
			require.Equal(t, callers*calls, summary.Runs)
		}

		for name := range models {
			require.NoError(t, m.Evict(ctx, name))
		}
		require.Zero(t, tracker.Track().TensorBytes)
		visit := tracker.Stage("visit")
		_, err = m.Infer(ctx, "plain", models["plain"].Input(4, 0))
		require.NoError(t, err)
		resident, paged := tracker.Track(), m.Stats().Weights
		require.NoError(t, m.Evict(ctx, "plain"))
		weights := []track.Group{{DType: "float32", Shape: []int{1024, 1024}, Count: 2, Bytes: 8 * mib, Names: []string{"synthetic.pt:w0", "synthetic.pt:w1"}}}
		require.Equal(t, weights, resident.Gained)
		require.Equal(t, weights, tracker.Track().Lost)
		require.Equal(t, paged, resident.Now.InUse-resident.Now.Allocated)
		peak := visit.End().Peak
		require.Equal(t, peak.Allocated+paged, peak.InUse)
	})
}

func TestThePeakHeldSurvivesEmptyCache(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		fixture.RequireReleased(t, device)
		stage := start(t, device).Stage("stage")
		require.NoError(t, zeros(t, device, 12*mib/4).Close())
		zeros(t, device, 24*mib/4)
		require.NoError(t, device.EmptyCache())
		require.GreaterOrEqual(t, stage.End().Peak.Held, int64(36*mib))
	})
}

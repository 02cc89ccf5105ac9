package manager_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func medianMicros(times []time.Duration) float64 {
	slices.Sort(times)
	return times[len(times)/2].Seconds() * 1e6
}

// BenchmarkRegisteredModels gives the median call of a tiny model on the CPU, beside 10 and 1,000 that have all been
// called. Ten take turns. As hits, all are resident; as misses, there is room for five.
func BenchmarkRegisteredModels(b *testing.B) {
	model := fixture.Synthetic(b, fixture.Spec{Layers: 1, Width: 64})
	x := model.Input(1, 0)
	measure := func(b *testing.B, registered int, misses bool) (times []time.Duration) {
		m, err := manager.New(manager.Config{Device: "cpu", DisablePartialEviction: true})
		require.NoError(b, err)
		defer m.Close()
		names := make([]string, registered)
		for i := range names {
			names[i] = fmt.Sprint(i)
			require.NoError(b, m.Register(b.Context(), names[i], model.Path, manager.WithExample(x)))
		}
		if misses {
			require.NoError(b, m.SetBudget(b.Context(), mib+5*model.Bytes+model.Bytes/2))
		}
		const calls = 2000
		before := m.Stats().SwapIns
		for i := range calls {
			start := time.Now()
			_, err := m.Infer(b.Context(), names[i%10], x)
			times = append(times, time.Since(start))
			require.NoError(b, err)
		}
		require.Equal(b, misses, m.Stats().SwapIns-before > calls/2)
		return times
	}
	for name, misses := range map[string]bool{"hits": false, "misses": true} {
		b.Run(name, func(b *testing.B) {
			var few, many []time.Duration
			for b.Loop() {
				few, many = append(few, measure(b, 10, misses)...), append(many, measure(b, 1000, misses)...)
			}
			b.ReportMetric(medianMicros(few), "10-µs")
			b.ReportMetric(medianMicros(many), "1000-µs")
		})
	}
}

// BenchmarkFlood times calls to an evicted model while 2,000 callers flood another, and only one of the two fits.
func BenchmarkFlood(b *testing.B) {
	for name, open := range map[string]func(testing.TB) *torchbind.Device{"cpu": fixture.CPU, "cuda": fixture.GPU} {
		b.Run(name, func(b *testing.B) {
			device := open(b)
			m, err := manager.New(manager.Config{Device: device.String(), Budget: roomFor(device, 1)})
			require.NoError(b, err)
			defer m.Close()
			model := fixture.Synthetic(b, fixture.Spec{Layers: int(unit(device) / (4 * mib)), Width: 1024})
			x := model.Input(1, 0)
			for _, name := range []string{"evicted", "flooded"} {
				require.NoError(b, m.Register(b.Context(), name, model.Path, manager.WithExample(x)))
			}
			var flood sync.WaitGroup
			defer flood.Wait()
			ctx, stop := context.WithCancel(b.Context())
			defer stop()
			for range 2000 {
				flood.Go(func() {
					for ctx.Err() == nil {
						if _, err := m.Infer(ctx, "flooded", x); err != nil {
							time.Sleep(50 * time.Millisecond) // as a client does after a refusal
						}
					}
				})
			}
			var times []time.Duration
			for b.Loop() {
				time.Sleep(50 * time.Millisecond)
				require.NoError(b, m.Evict(ctx, "evicted"))
				start := time.Now()
				_, err := m.Infer(ctx, "evicted", x)
				times = append(times, time.Since(start))
				require.NoError(b, err)
			}
			b.ReportMetric(medianMicros(times)/1e3, "median-ms")
			b.ReportMetric(slices.Max(times).Seconds()*1e3, "worst-ms")
		})
	}
}

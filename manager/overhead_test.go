package manager_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// BenchmarkOverhead gives the median call of a resident model on the CPU, through Infer and in C++.
func BenchmarkOverhead(b *testing.B) {
	device := fixture.CPU(b)
	m, err := manager.New(manager.Config{Device: "cpu"})
	require.NoError(b, err)
	defer m.Close()
	for _, name := range []string{"no_weights", "mlp", "convnet", "lstm", "bert"} {
		b.Run(name, func(b *testing.B) {
			c := fixture.Get(b, name)
			args := c.Calls[0].Args
			require.NoError(b, m.Register(b.Context(), name, c.Path, manager.WithExample(args...)))
			reference, err := device.LoadReference(c.Path)
			require.NoError(b, err)
			defer reference.Close()
			sides := map[string]func() (time.Duration, error){
				"c++-µs": func() (time.Duration, error) {
					_, took, err := reference.Call(torchbind.Profiling, args...)
					return took, err
				},
				"infer-µs": func() (time.Duration, error) {
					start := time.Now()
					_, err := m.Infer(b.Context(), name, args...)
					return time.Since(start), err
				},
			}
			times := map[string][]time.Duration{}
			for b.Loop() { // the sides take turns, so that drift in the machine falls on both
				for side, call := range sides {
					time.Sleep(20 * time.Millisecond) // the other side's OpenMP threads stop spinning
					for range 200 {
						took, err := call()
						if times[side] = append(times[side], took); err != nil {
							b.Fatal(err)
						}
					}
				}
			}
			for side := range sides {
				b.ReportMetric(medianMicros(times[side]), side)
			}
		})
	}
}

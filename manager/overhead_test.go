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
			median := func(call func() (time.Duration, error)) float64 {
				time.Sleep(250 * time.Millisecond) // the other side's OpenMP threads stop spinning
				times := make([]time.Duration, b.N)
				for i := range times {
					if times[i], err = call(); err != nil {
						b.Fatal(err)
					}
				}
				return medianMicros(times)
			}
			b.ReportMetric(median(func() (time.Duration, error) {
				_, took, err := reference.Call(torchbind.Profiling, args...)
				return took, err
			}), "c++-µs")
			b.ReportMetric(median(func() (time.Duration, error) {
				start := time.Now()
				_, err := m.Infer(b.Context(), name, args...)
				return time.Since(start), err
			}), "infer-µs")
		})
	}
}

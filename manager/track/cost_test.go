package track_test

import (
	"cmp"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/inputspec"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// A mode switches an instrument on, and gives the call to time under it and the way to switch it off.
type mode func() (call func(), stop func() error)

// added gives the median call with nothing on, and the median of what each mode adds to it, in microseconds. The modes
// take turns, so that a drift in the machine's speed reaches all alike.
func added(b *testing.B, plain func(), modes ...mode) (base float64, extra []float64) {
	const warmUp, timed = 2, 5
	median := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
	measure := func(call func()) float64 {
		var times []float64
		for range warmUp + timed {
			start := time.Now()
			call()
			times = append(times, time.Since(start).Seconds()*1e6)
		}
		return median(times[warmUp:])
	}
	measure(plain)
	bases, extras := []float64{}, make([][]float64, len(modes))
	for b.Loop() {
		for i, on := range modes {
			before := measure(plain)
			call, stop := on()
			extras[i], bases = append(extras[i], measure(call)-before), append(bases, before)
			require.NoError(b, stop())
		}
	}
	for _, values := range extras {
		extra = append(extra, median(values))
	}
	return median(bases), extra
}

func inStage(b *testing.B, device *torchbind.Device, call func()) mode {
	return func() (func(), func() error) {
		tracker := start(b, device)
		return func() {
			defer tracker.Stage("call").End()
			call()
		}, tracker.Close
	}
}

// profilerAdds gives what torch.profiler adds to a call of each model, in microseconds.
func profilerAdds(b *testing.B, device *torchbind.Device, models []bench.Model) (byName map[string]float64) {
	args := []string{"../../tools/profiler_cost.py", "--device", device.String()}
	for _, model := range models {
		args = append(args, model.Path)
	}
	text, err := exec.CommandContext(b.Context(), cmp.Or(os.Getenv("PYTHON"), "python3"), args...).Output()
	require.NoError(b, err, "the peer needs PyTorch in $PYTHON or python3")
	require.NoError(b, json.Unmarshal(text, &byName))
	return byName
}

func loadWithInputs(b *testing.B, device *torchbind.Device, model bench.Model) (*torchbind.Model, []any) {
	loaded := load(b, device, model.Path)
	forward, err := loaded.Info().Method("forward")
	require.NoError(b, err)
	args, err := inputspec.Arguments(model.Inputs, forward, 0)
	require.NoError(b, err)
	return loaded, args
}

func plainCall(b *testing.B, model *torchbind.Model, args []any) func() {
	return func() {
		if _, err := model.Call(b.Context(), args...); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkStageOnTheCPU gives what a stage adds to a plain call of each benchmark model.
func BenchmarkStageOnTheCPU(b *testing.B) {
	device := fixture.CPU(b)
	for _, model := range fixture.Benchmarks(b) {
		b.Run(model.Name, func(b *testing.B) {
			loaded, args := loadWithInputs(b, device, model)
			call := plainCall(b, loaded, args)
			base, extra := added(b, call, inStage(b, device, call))
			b.ReportMetric(base, "call-µs")
			b.ReportMetric(100*extra[0]/base, "stage-%")
		})
	}
}

// BenchmarkCost gives, for each benchmark model on the GPU, what a stage adds to a plain and to a managed call, and what
// a trace with sites, drained after each call, adds as a share of what torch.profiler adds.
func BenchmarkCost(b *testing.B) {
	device, models := fixture.GPU(b), fixture.Benchmarks(b)
	peer := profilerAdds(b, device, models)
	for _, model := range models {
		loaded, args := loadWithInputs(b, device, model)
		b.Run(model.Name+"/plain", func(b *testing.B) {
			call := plainCall(b, loaded, args)
			base, extra := added(b, call, inStage(b, device, call), func() (func(), func() error) {
				trace, err := device.StartTrace(torchbind.TraceOptions{Sites: true})
				require.NoError(b, err)
				return func() { call(); trace.Drain() }, trace.Close
			})
			profiler := peer[model.Name]
			b.ReportMetric(base, "call-µs")
			b.ReportMetric(100*extra[0]/base, "stage-%")
			b.ReportMetric(extra[1], "sites-µs")
			b.ReportMetric(profiler, "profiler-µs")
			b.ReportMetric(extra[1]/profiler, "sites/profiler")
		})
		require.NoError(b, loaded.Close())
		b.Run(model.Name+"/managed", func(b *testing.B) {
			m, err := manager.New(manager.Config{Device: device.String()})
			require.NoError(b, err)
			defer m.Close()
			require.NoError(b, m.Register(b.Context(), model.Name, model.Path, manager.WithExample(args...)))
			call := func() {
				if _, err := m.Infer(b.Context(), model.Name, args...); err != nil {
					b.Fatal(err)
				}
			}
			base, extra := added(b, call, inStage(b, device, call))
			b.ReportMetric(base, "call-µs")
			b.ReportMetric(100*extra[0]/base, "stage-%")
		})
	}
}

package manager_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func needSoak(t *testing.T) {
	if os.Getenv("TORCHMEM_SOAK") == "" {
		t.Skip("takes minutes: run `make soak`, or set TORCHMEM_SOAK")
	}
	oneThread(t)
}

// A gauge is what the process held during one stretch of a run.
type gauge struct {
	Device, Resident    int64  // peaks
	Threads, Goroutines int    // once the stretch's calls have ended
	GoThreads           uint64 // those of Threads that Go's scheduler keeps, for the log
}

// stretch runs calls first to last-1 from eight goroutines.
func (h *harness) stretch(first, last int64, call func(random *rand.Rand) error) (g gauge) {
	var next atomic.Int64
	next.Store(first)
	g.Device = peakDuring(h.t, h.device, func() error {
		var callers errgroup.Group
		var resident [8]int64
		for caller := range resident {
			callers.Go(func() error {
				for i := next.Add(1); i <= last; i = next.Add(1) {
					if err := call(rand.New(rand.NewPCG(7, uint64(i)))); err != nil {
						return fmt.Errorf("call %d: %w", i, err)
					}
					if i%64 == 0 {
						bytes, _ := sysmem.Resident()
						resident[caller] = max(resident[caller], bytes)
					}
				}
				return nil
			})
		}
		defer func() { g.Resident = slices.Max(resident[:]) }()
		return callers.Wait()
	})
	eventually(h.t, func() bool { s := h.Stats(); return s.Waiting+s.Running == 0 })
	time.Sleep(200 * time.Millisecond) // loads that their callers left
	self, err := procfs.Self()
	require.NoError(h.t, err)
	stat, err := self.Stat()
	require.NoError(h.t, err)
	g.Threads, g.Goroutines = stat.NumThreads, runtime.NumGoroutine()
	sample := []metrics.Sample{{Name: "/sched/threads/total:threads"}}
	metrics.Read(sample)
	g.GoThreads = sample[0].Value.Uint64()
	h.t.Logf("calls to %d: %+v", last, g)
	return g
}

func TestSoak(t *testing.T) {
	needSoak(t)
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		const fifth, synthetic = 24_000, 8
		budget, width := int64(7*mib), 128
		if device.IsCUDA() {
			budget, width = 200*mib, 1024
		}
		h := start(t, device, manager.Config{Budget: budget, MaxQueue: 12})
		for i := range synthetic {
			layers := 8 + 2*i
			if i == synthetic-1 && !device.IsCUDA() {
				layers = 40 // more than a page, so that it can leave in part
			}
			h.addSpec(fmt.Sprint(i), fixture.Spec{Layers: layers, Width: width, Counter: i == 0})
		}
		var seen rarities
		h.Observe(seen.observer())
		var cases []fixture.Case
		for _, name := range []string{"bert", "convnet", "computed_index", "nonzero", "raises", "lstm", "args_scalars", "frozen"} {
			cases = append(cases, fixture.Get(t, name))
			require.NoError(t, h.Register(t.Context(), name, cases[len(cases)-1].Path))
		}

		call := func(random *rand.Rand) error {
			ctx, c := t.Context(), cases[random.IntN(len(cases))]
			name := fmt.Sprint(random.IntN(1 + random.IntN(synthetic)))
			switch kind := random.IntN(20); {
			case kind == 0:
				ctx, cancel := context.WithTimeout(ctx, time.Duration(random.IntN(3000))*time.Microsecond)
				defer cancel()
				if err := h.try(ctx, name, 2, 0); !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				return nil
			case kind == 1:
				bad := []any{torchbind.FromSlice(make([]complex64, 3+random.IntN(50)))}
				if len(c.Failures) > 0 {
					bad = c.Failures[random.IntN(len(c.Failures))].Args
				} else {
					c.Name = name
				}
				if _, err := h.Infer(ctx, c.Name, bad...); !errors.Is(err, torchbind.ErrTorch) {
					return cmp.Or(err, fmt.Errorf("%s took a bad input", c.Name))
				}
				return nil
			case kind == 2 && random.IntN(20) == 0:
				return h.flood(ctx, name, 8)
			case kind < 10:
				return h.try(ctx, name, 1+random.IntN(1+random.IntN(12)), random.Uint64())
			}
			good := c.Calls[random.IntN(len(c.Calls))]
			got, err := h.Infer(ctx, c.Name, good.Args...)
			if err != nil {
				return err
			}
			return c.Compare(device, good, got)
		}
		var fifths [5]gauge
		for i := range int64(5) {
			fifths[i] = h.stretch(i*fifth, (i+1)*fifth, func(random *rand.Rand) error {
				return unexplained(call(random), func(err error) bool { return errors.Is(err, manager.ErrQueueFull) })
			})
		}
		stats, first, last := h.Stats(), fifths[0], fifths[4]
		t.Logf("%+v", stats.Counters)
		seen.require(t, device, true)
		require.GreaterOrEqual(t, stats.Calls, int64(100_000))
		require.Greater(t, stats.Evictions, int64(1000))
		require.Less(t, last.Device, first.Device*102/100)
		require.Less(t, last.Resident, first.Resident*102/100)
		require.LessOrEqual(t, last.Threads, first.Threads)
		require.LessOrEqual(t, last.Goroutines, first.Goroutines)
	})
}

// Each shape is called twice, which is enough for it to be captured.
func TestSoakThousandsOfShapes(t *testing.T) {
	needSoak(t)
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		const third = 1500
		h, c := start(t, device, manager.Config{Budget: 2048 * mib, DisableSharing: device.IsCUDA()}), fixture.Get(t, "densenet")
		require.NoError(t, h.Register(t.Context(), c.Name, c.Path))
		// These are captured now, and still replayed when cuDNN's cache has long since dropped their plans. They must
		// give the same bits, which calls that share do not.
		var early map[string]*bench.Workload
		if device.IsCUDA() && os.Getenv("TORCHMEM_MODELS") != "" {
			images := slices.DeleteFunc(fixture.Benchmarks(t), func(m bench.Model) bool { return !strings.HasPrefix(m.Name, "image") })
			early = workloads(t, device, images)
			for _, model := range images {
				require.NoError(t, h.Register(t.Context(), model.Name, model.Path, manager.WithExample(early[model.Name].Input(0)...)))
			}
		}
		sizes := rand.New(rand.NewPCG(1, 1)).Perm(3 * third)
		var next atomic.Int64
		call := func(random *rand.Rand) error {
			size := sizes[next.Add(1)-1]
			height, width := 8+size/70, 8+size%70
			pixels := make([]float32, 3*height*width)
			for i := range pixels {
				pixels[i] = random.Float32()
			}
			first, err := h.Infer(t.Context(), c.Name, torchbind.FromSlice(pixels, 1, 3, height, width))
			second, secondErr := h.Infer(t.Context(), c.Name, torchbind.FromSlice(pixels, 1, 3, height, width))
			// A shape that stays in use must stay right while the caches turn over under it.
			hot, hotErr := h.Infer(t.Context(), c.Name, c.Calls[0].Args...)
			if err := errors.Join(err, secondErr, hotErr); err != nil {
				return err
			}
			return errors.Join(fixture.Compare(second, first, 1e-5), c.Compare(device, c.Calls[0], hot))
		}
		var thirds [3]gauge
		for i := range int64(3) {
			thirds[i] = h.stretch(i*third, (i+1)*third, func(random *rand.Rand) error {
				for name, w := range early {
					if random.IntN(40) > 0 {
						continue
					}
					if err := h.tryWorkload(t.Context(), name, w, random.IntN(4), 0); err != nil {
						return err
					}
				}
				return call(random)
			})
		}
		t.Logf("%+v", h.Stats().Counters)
		require.Less(t, thirds[2].Device, thirds[1].Device*102/100)
		require.Less(t, thirds[2].Resident, thirds[1].Resident*102/100)
	})
}

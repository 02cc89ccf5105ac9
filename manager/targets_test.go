package manager_test

// These tests hold the product to its stated limits. Those on the benchmark models need $TORCHMEM_MODELS.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func processBytes(t *testing.T, device *torchbind.Device) int64 {
	t.Helper()
	bytes, err := sysmem.Process(device.UUID())
	require.NoError(t, err)
	return bytes
}

// peakDuring samples what the driver or the kernel says that the process holds.
func peakDuring(t *testing.T, device *torchbind.Device, work func() error) (peak int64) {
	t.Helper()
	done := make(chan error)
	go func() { done <- work() }()
	for {
		peak = max(peak, processBytes(t, device))
		select {
		case err := <-done:
			require.NoError(t, err)
			return peak
		case <-time.After(time.Millisecond):
		}
	}
}

// storm has 64 goroutines call tenants that total four times the budget, starting cold.
func storm(t *testing.T, h *harness, idle int64, callsEach int, call func(ctx context.Context, tenant string, i int) error) {
	tenants := h.Stats().Models
	peak := peakDuring(t, h.device, func() error {
		callers, ctx := errgroup.WithContext(t.Context())
		for caller := range 64 {
			callers.Go(func() (err error) {
				random := rand.New(rand.NewPCG(1, uint64(caller)))
				for i := 0; i < callsEach && err == nil; i++ {
					err = call(ctx, tenants[(caller+i*random.IntN(len(tenants)))%len(tenants)].Name, caller+i)
				}
				return err
			})
		}
		return callers.Wait()
	})
	stats, allowance, total := h.Stats(), int64(1280*mib), int64(0)
	if !h.device.IsCUDA() {
		allowance = idle + 256*mib
	}
	for _, model := range stats.Models {
		total += model.WeightsBytes
	}
	t.Logf("%d MiB of models, budget %d MiB, idle %d MiB, peak %d MiB, limit %d MiB; %+v",
		total/mib, stats.Budget/mib, idle/mib, peak/mib, (stats.Budget+allowance)/mib, stats.Counters)
	require.GreaterOrEqual(t, total, 4*stats.Budget)
	require.LessOrEqual(t, peak, stats.Budget+allowance)
}

func idleProcess(t *testing.T, device *torchbind.Device) int64 {
	fixture.RequireReleased(t, device)
	debug.FreeOSMemory()
	return processBytes(t, device)
}

func TestManyCallersStayWithinTheBudget(t *testing.T) {
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		// The limit is on the whole process, in which the lanes and kernels of earlier tests would stay.
		if device.IsCUDA() && !alone(t) {
			return
		}
		oneThread(t)
		idle := idleProcess(t, device)
		h := start(t, device, manager.Config{Budget: 256 * mib, Lanes: 2})
		for i := range 16 {
			h.addSpec(fmt.Sprint(i), fixture.Spec{Layers: 8 + i + i%2, Width: 1024})
		}
		storm(t, h, idle, 4, func(ctx context.Context, tenant string, i int) error { return h.try(ctx, tenant, 1+i%3, uint64(i)) })
	})
}

func workloads(t *testing.T, device *torchbind.Device, models []bench.Model) map[string]*bench.Workload {
	all := map[string]*bench.Workload{}
	for _, model := range models {
		w, err := bench.NewWorkload(t.Context(), device, model)
		require.NoError(t, err)
		require.True(t, w.Repeatable)
		require.Error(t, fixture.Compare(w.Wants[0], w.Wants[1], 1e-3), "%s: a stale result would pass", model.Name)
		all[model.Name] = w
	}
	return all
}

func (h *harness) tryWorkload(ctx context.Context, name string, w *bench.Workload, i int, tolerance float64) error {
	got, err := h.Infer(ctx, name, w.Input(i)...)
	if err != nil {
		return err
	}
	difference, err := w.Difference(i, got)
	if difference > tolerance {
		return fmt.Errorf("%s differs from libtorch by %g", name, difference)
	}
	return err
}

func TestBenchmarkModels(t *testing.T) {
	models := fixture.Benchmarks(t)
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		all := workloads(t, device, models)
		t.Run("four times the budget", func(t *testing.T) {
			idle := idleProcess(t, device)
			config, copies, callsEach := manager.Config{Budget: 2990 * mib}, 4, 20
			if !device.IsCUDA() {
				config, copies, callsEach = manager.Config{Budget: 1490 * mib}, 2, 2
			}
			h, tenants := start(t, device, config), map[string]*bench.Workload{}
			for _, model := range models {
				for i := range copies {
					name := fmt.Sprint(model.Name, ".", i)
					tenants[name] = all[model.Name]
					require.NoError(t, h.Register(t.Context(), name, model.Path))
				}
			}
			storm(t, h, idle, callsEach, func(ctx context.Context, tenant string, i int) error {
				return h.tryWorkload(ctx, tenant, tenants[tenant], i, 1e-4)
			})
		})
		t.Run("bit-equal to libtorch", func(t *testing.T) { bitEqual(t, device, models, all) })
	})
}

func bitEqual(t *testing.T, device *torchbind.Device, models []bench.Model, all map[string]*bench.Workload) {
	ctx, h, calls := t.Context(), start(t, device, manager.Config{}), 0
	check := func(when string, times int, before func(name string) error) {
		for _, model := range models {
			for range times {
				calls++
				require.NoError(t, before(model.Name), when)
				require.NoError(t, h.tryWorkload(ctx, model.Name, all[model.Name], calls, 0), when)
			}
		}
	}
	nothing := func(string) error { return nil }
	for _, model := range models {
		require.NoError(t, h.Register(ctx, model.Name, model.Path))
	}
	check("at first", 3, nothing)
	check("from the host", 3, func(name string) error { return h.Evict(ctx, name) })
	check("from the file", 1, func(name string) error { return h.EvictTo(ctx, name, manager.TierFile) })
	h.addSpec("other", fixture.Spec{Layers: 4, Width: 512})
	h.call("other", "other", "other")
	require.NoError(t, errors.Join(h.Unregister(ctx, "other"), device.EmptyCache()))
	check("after another model has gone", 1, nothing)
	require.NoError(t, errors.Join(device.ReleaseWorkspaces(), device.EmptyCache()))
	check("after workspaces were released", 3, nothing)
	for _, model := range h.Stats().Models {
		if device.IsCUDA() {
			require.Equal(t, int64(2+3+1+1+2), model.Replays, "%s: %s", model.Name, model.Methods[0].NoReplay)
		}
	}
}

func TestRegisteringAndUnregisteringLeavesNoGPUMemory(t *testing.T) {
	device, models := fixture.GPU(t), fixture.Benchmarks(t)
	all := workloads(t, device, models)
	fixture.RequireReleased(t, device)
	h := start(t, device, manager.Config{})
	cycle := func(i int) {
		model := models[i%len(models)]
		require.NoError(t, h.Register(t.Context(), "model", model.Path))
		for call := range 3 { // run, capture, replay
			require.NoError(t, h.tryWorkload(t.Context(), "model", all[model.Name], i+call, 0))
		}
		require.NoError(t, h.Unregister(t.Context(), "model"))
	}
	for i := range models {
		cycle(i) // libraries load each kernel once
	}
	before := processBytes(t, device)
	for i := range 203 { // ends on the same model
		cycle(i)
	}
	after := processBytes(t, device)
	t.Logf("%d MiB before, %d MiB after", before/mib, after/mib)
	require.InDelta(t, before, after, 16*mib)
}

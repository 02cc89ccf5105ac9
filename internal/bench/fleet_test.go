package bench_test

import (
	"bytes"
	"context"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

func planFor(path, name string, inputs ...string) bench.Plan {
	return bench.Plan{Dir: filepath.Dir(path), Names: []string{name}, Inputs: inputs, Tolerance: bench.Tolerance}
}

// A spy notes each call and eviction, and can change a call's arguments.
type spy struct {
	bench.Target
	tamper func(call int, args []any) []any

	mu        sync.Mutex
	inputs    []any
	evictions []int // the calls made before each
}

func (s *spy) Infer(ctx context.Context, name string, args ...any) (any, error) {
	s.mu.Lock()
	if s.tamper != nil {
		args = s.tamper(len(s.inputs), args)
	}
	s.inputs = append(s.inputs, args[0])
	s.mu.Unlock()
	return s.Target.Infer(ctx, name, args...)
}

func (s *spy) Evict(ctx context.Context, name string) error {
	s.evictions = append(s.evictions, len(s.inputs))
	return s.Target.Evict(ctx, name)
}

// start serves one model of 1 MiB, called "synthetic".
func start(t *testing.T, burst int) (*bench.Fleet, *spy, bench.Tenant) {
	device, model := fixture.CPU(t), fixture.Synthetic(t, fixture.Spec{Layers: 4, Width: 256})
	plan := planFor(model.Path, "synthetic", "1x256")
	plan.Burst = burst
	tenant, err := plan.Tenant(t.Context(), device, "synthetic")
	require.NoError(t, err)
	fixture.RequireClose(t, tenant.Workload.Wants[2], model.Want(tenant.Workload.Input(2)[0].(*torchbind.Tensor)), 1e-4)

	m, err := manager.New(manager.Config{Device: "cpu", Budget: 64 << 20})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, m.Close()) })
	target, err := bench.Local(t.Context(), m, device, []bench.Tenant{tenant})
	require.NoError(t, err)
	s := &spy{Target: target}
	fleet, err := bench.NewFleet(t.Context(), s, []bench.Tenant{tenant}, plan.Tolerance)
	require.NoError(t, err)
	return fleet, s, tenant
}

func calls(count int) []string { return slices.Repeat([]string{"synthetic"}, count) }

func TestRunWarmsUpAndRotatesAsThePeerDoes(t *testing.T) {
	fleet, s, tenant := start(t, 3)
	result, err := fleet.Run(t.Context(), calls(25), 1)
	require.NoError(t, err)
	require.Equal(t, 23, result.Requests)
	require.Zero(t, result.MovedMiB, "the warm-up brought the model in")
	require.Positive(t, result.AfterBurst)
	require.Equal(t, []int{4, 4}, s.evictions)

	var want []any
	for _, part := range []struct {
		*bench.Workload
		count int
	}{{tenant.Workload, 4}, {tenant.Workload, 2}, {tenant.Workload, 23}, {tenant.Burst, 2}, {tenant.Workload, 23}} {
		for i := range part.count {
			want = append(want, part.Inputs[i%4][0])
		}
	}
	require.Equal(t, want, s.inputs)
	require.Equal(t, []int{3, 256}, tenant.Burst.Input(0)[0].(*torchbind.Tensor).Shape())
}

func TestEachRunStartsEvicted(t *testing.T) {
	fleet, _, _ := start(t, 0)
	for range 2 {
		result, err := fleet.Run(t.Context(), calls(8), 3) // too few for a warm-up
		require.NoError(t, err)
		require.InDelta(t, 1.0/8, result.MovedMiB, 0.01)
		require.LessOrEqual(t, result.P50, result.P99)
	}
}

func TestOneStaleOutputFailsTheRun(t *testing.T) {
	for _, call := range []int{5, 6, 23} { // in the warm-up, the first that is timed, and the last
		t.Run("", func(t *testing.T) {
			fleet, s, _ := start(t, 0)
			s.tamper = func(i int, args []any) []any {
				if i == call {
					return s.inputs[i-1:]
				}
				return args
			}
			_, err := fleet.Run(t.Context(), calls(20), 1)
			require.ErrorContains(t, err, "wrong output from synthetic")
		})
	}
}

func TestModelsThatCannotBeCheckedAreRefused(t *testing.T) {
	for want, plan := range map[string]bench.Plan{
		"could not see a stale output": planFor(fixture.Get(t, "mlp").Path, "mlp", "[[1.0,2,3,4,5,6,7,8]]"),
		"give the same result":         planFor(fixture.Get(t, "result_none").Path, "result_none", "2x8"),
		"two answers to one input":     planFor(fixture.Get(t, "random").Path, "random", "2x8"),
	} {
		_, err := plan.Tenant(t.Context(), fixture.CPU(t), plan.Names[0])
		require.ErrorContains(t, err, want)
	}
}

func TestTenantsCrossTheWire(t *testing.T) {
	device := fixture.CPU(t)
	for name, input := range map[string]string{"mlp": "2x8", "result_nested": "x=2x8", "result_layouts": "2x8", "result_scalars": "2x8"} {
		t.Run(name, func(t *testing.T) {
			plan := planFor(fixture.Get(t, name).Path, name, input)
			want, err := plan.Tenant(t.Context(), device, name)
			require.NoError(t, err)
			var wire bytes.Buffer
			require.NoError(t, bench.WriteTenants(t.Context(), &wire, device, plan))
			got, err := bench.ReadTenants(&wire, plan)
			require.NoError(t, err)
			require.Equal(t, want.Workload.Inputs, got[0].Workload.Inputs)
			fixture.RequireClose(t, got[0].Workload.Wants, want.Workload.Wants, 0)
		})
	}
}

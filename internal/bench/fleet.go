package bench

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A Target is whatever serves a fleet's models, in this process or in another.
type Target interface {
	// Infer makes one call. Many run at once.
	Infer(ctx context.Context, name string, args ...any) (any, error)
	// Evict takes a model off the device, and gives its memory back.
	Evict(ctx context.Context, name string) error
	Usage(ctx context.Context) (Usage, error)
}

// Usage is what a [Target] has cost, in bytes.
type Usage struct {
	Moved  int64 // to the device, so far
	Driver int64 // in use now: on the whole GPU, or resident in the serving process on the CPU
}

// FleetResult has the keys of tools/pytorch_fleet.py. Each call is timed from host input to host output.
type FleetResult struct {
	Clients   int     `json:"clients"`
	Requests  int     `json:"requests"`
	PerSecond float64 `json:"per_second"`
	P50       float64 `json:"p50_ms"`
	P99       float64 `json:"p99_ms"`
	MovedMiB  float64 `json:"moved_mib_per_request"`
	DriverMiB int64   `json:"driver_mib"`

	// MaxError is the largest relative error of a timed call against libtorch's unoptimised interpreter.
	MaxError float64 `json:"max_error"`
	// AfterBurst is PerSecond again, straight after a burst of large batches, if the tenants have those.
	AfterBurst float64 `json:"after_burst_per_second,omitempty"`
}

// A Fleet sends requests to a target and checks every result, as tools/pytorch_fleet.py does for the peers.
type Fleet struct {
	target        Target
	tenants       []Tenant
	steady, burst map[string]*Workload
	tolerance     float64
}

// NewFleet calls each tenant, which the target must know, once with each of its inputs, and evicts it.
func NewFleet(ctx context.Context, target Target, tenants []Tenant, tolerance float64) (*Fleet, error) {
	f := &Fleet{target, tenants, map[string]*Workload{}, map[string]*Workload{}, tolerance}
	for _, tenant := range tenants {
		if f.steady[tenant.Name] = tenant.Workload; tenant.Burst != nil {
			f.burst[tenant.Name] = tenant.Burst
		}
		calls := make([]string, len(tenant.Workload.Inputs))
		for i := range calls {
			calls[i] = tenant.Name
		}
		if _, err := f.replay(ctx, f.steady, calls, 1); err != nil {
			return nil, err
		}
		if err := target.Evict(ctx, tenant.Name); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// Run starts with every tenant evicted, warms up on the first tenth of the requests, and times the rest.
func (f *Fleet) Run(ctx context.Context, requests []string, clients int) (FleetResult, error) {
	if len(requests) == 0 || clients < 1 {
		return FleetResult{}, fmt.Errorf("there is nothing to time in %d requests from %d clients", len(requests), clients)
	}
	for _, name := range requests {
		if f.steady[name] == nil {
			return FleetResult{}, fmt.Errorf("the fleet has no tenant called %q", name)
		}
	}
	for _, tenant := range f.tenants {
		if err := f.target.Evict(ctx, tenant.Name); err != nil {
			return FleetResult{}, err
		}
	}
	warmUp, timed := requests[:len(requests)/10], requests[len(requests)/10:]
	if _, err := f.replay(ctx, f.steady, warmUp, clients); err != nil {
		return FleetResult{}, err
	}
	before, err := f.target.Usage(ctx)
	if err != nil {
		return FleetResult{}, err
	}
	result, err := f.replay(ctx, f.steady, timed, clients)
	if err != nil {
		return FleetResult{}, err
	}
	after, err := f.target.Usage(ctx)
	result.MovedMiB = rounded(float64(after.Moved-before.Moved) / (1 << 20) / float64(len(timed)))
	result.DriverMiB = after.Driver >> 20
	if err != nil || len(f.burst) == 0 {
		return result, err
	}

	// The burst takes the warm-up's place, so both timed runs follow the same requests.
	if _, err := f.replay(ctx, f.burst, warmUp, clients); err != nil {
		return FleetResult{}, fmt.Errorf("in the burst: %w", err)
	}
	again, err := f.replay(ctx, f.steady, timed, clients)
	result.AfterBurst, result.MaxError = again.PerSecond, max(result.MaxError, again.MaxError)
	return result, err
}

// replay has each client take the next request when its last has ended. Results are checked after the clock stops.
func (f *Fleet) replay(ctx context.Context, workloads map[string]*Workload, requests []string, clients int) (FleetResult, error) {
	if len(requests) == 0 {
		return FleetResult{}, nil
	}
	times, outputs := make([]time.Duration, len(requests)), make([]any, len(requests))
	var taken atomic.Int64
	next := func() int { return int(taken.Add(1)) - 1 }
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for range clients {
		group.Go(func() (err error) {
			for i := next(); i < len(requests); i = next() {
				if err := ctx.Err(); err != nil {
					return err
				}
				sent := time.Now()
				if outputs[i], err = f.target.Infer(ctx, requests[i], workloads[requests[i]].Input(i)...); err != nil {
					return err
				}
				times[i] = time.Since(sent)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return FleetResult{}, err
	}
	result := FleetResult{
		Clients: clients, Requests: len(requests), PerSecond: rounded(float64(len(requests)) / time.Since(start).Seconds()),
		P50: percentileMillis(times, 50), P99: percentileMillis(times, 99),
	}
	for i, name := range requests {
		difference, err := workloads[name].check(i, outputs[i], f.tolerance)
		if err != nil {
			return FleetResult{}, fmt.Errorf("wrong output from %s: %w", name, err)
		}
		result.MaxError = max(result.MaxError, difference)
	}
	return result, nil
}

func rounded(x float64) float64 { return math.Round(x*1000) / 1000 }

package emptycache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/internal/allocconf"
	"github.com/torchmem/torchmem/internal/bench"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// A step is a call of one copy of the model.
type step struct {
	model string
	call
}

// A trial is the measurement of one [Scenario].
type trial struct {
	*suite
	manager  *manager.Manager
	workload string
	start    []step // untimed: it leaves the cache as the policy keeps it in a long run
	burst    []step
	worst    float64
}

// warmUps takes libtorch's profiling executor to its final code.
const warmUps = 3

func (t *trial) run(ctx context.Context) error {
	for range warmUps {
		if _, _, err := t.play(ctx, t.start); err != nil {
			return err
		}
	}
	policies := t.policies()
	rounds := make([][]round, len(policies))
	for n := range t.Rounds {
		// The policies take turns, in a rotating order, so that drift in the machine falls on all.
		for i := range policies {
			i = (i + n) % len(policies)
			r, err := t.round(ctx, policies[i])
			if err != nil {
				return fmt.Errorf("%s, policy %v: %w", t.workload, policies[i], err)
			}
			rounds[i] = append(rounds[i], r)
		}
	}
	scenario := Scenario{Workload: t.workload, Segments: Standard, Budget: t.manager.Stats().Budget}
	if t.device.IsCUDA() && allocconf.Expandable() {
		scenario.Segments = Expandable
	}
	if t.repeatable {
		scenario.MaxError = &t.worst
	}
	for i, policy := range policies {
		scenario.Policies = append(scenario.Policies, summarise(policy, rounds[i]))
	}
	t.Scenarios = append(t.Scenarios, scenario)
	return nil
}

func (t *trial) round(ctx context.Context, policy manager.CachePolicy) (r round, err error) {
	if err := errors.Join(t.manager.SetCachePolicy(policy), t.device.EmptyCache()); err != nil {
		return r, err
	}
	if _, _, err := t.play(ctx, t.start); err != nil {
		return r, err
	}
	if err := errors.Join(t.device.ResetPeakStats(), t.device.ResetAccumulatedStats()); err != nil {
		return r, err
	}
	stop := sample(t.device)
	before := t.manager.Stats()
	select {
	case <-time.After(t.Pause):
	case <-ctx.Done():
	}
	paused, pauseErr := t.device.Stats()
	latencies, results, err := t.play(ctx, t.burst)
	memory, sampleErr := stop()
	after := t.manager.Stats()
	stats, statsErr := t.device.Stats()
	if err := errors.Join(err, pauseErr, sampleErr, statsErr); err != nil {
		return r, err
	}
	return round{
		latencies: latencies, memory: memory, idle: held(paused),
		allocations: stats.SystemAllocations, empties: after.CacheEmpties - before.CacheEmpties, swapIns: after.SwapIns - before.SwapIns,
	}, t.check(results)
}

// play makes the calls, and gives their times in milliseconds and their results.
func (t *trial) play(ctx context.Context, steps []step) (latencies []float64, results []any, err error) {
	for _, s := range steps {
		began := time.Now()
		got, err := t.manager.Infer(ctx, s.model, s.arguments...)
		if err != nil {
			return nil, nil, err
		}
		latencies, results = append(latencies, time.Since(began).Seconds()*1000), append(results, got)
	}
	return latencies, results, nil
}

func (t *trial) check(results []any) error {
	for i := 0; i < len(results) && t.repeatable; i++ {
		difference, err := torchbind.Difference(results[i], t.burst[i].want)
		if err != nil {
			return err
		}
		if t.worst = max(t.worst, difference); difference > bench.Tolerance {
			return fmt.Errorf("a result differs from libtorch's by %.2g of its size", difference)
		}
	}
	return nil
}

func held(s torchbind.Stats) int64 { return s.Paged + s.Reserved }

// memory is the bytes held over a stretch of time.
type memory struct {
	mean float64
	peak int64
}

const sampleEvery = time.Millisecond

// sample watches the weights and the allocator until stop is called.
func sample(device *torchbind.Device) (stop func() (memory, error)) {
	var (
		seen           memory
		err            error
		stopping, done = make(chan struct{}), make(chan struct{})
	)
	go func() {
		defer close(done)
		ticker := time.NewTicker(sampleEvery)
		defer ticker.Stop()
		began := time.Now()
		last, leastWeights := began, int64(1<<62)
		for running := true; running && err == nil; {
			select {
			case <-ticker.C:
			case <-stopping:
				running = false
			}
			var stats torchbind.Stats
			stats, err = device.Stats()
			now := time.Now()
			seen.mean += float64(held(stats)) * now.Sub(last).Seconds()
			last, leastWeights = now, min(leastWeights, stats.Paged)
			if seen.peak = max(seen.peak, held(stats)); !running {
				seen.peak = max(seen.peak, stats.PeakReserved+leastWeights) // a peak can fall between two samples
			}
		}
		seen.mean /= last.Sub(began).Seconds()
	}()
	return func() (memory, error) {
		close(stopping)
		<-done
		return seen, err
	}
}

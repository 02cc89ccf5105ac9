package manager_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// TestRandomConcurrentOperations holds four invariants. The budget is kept, by the device's own counters. Nothing in
// use is evicted, which poisoned pages and an observer would each show. Each call ends. All bytes and places return.
func TestRandomConcurrentOperations(t *testing.T) {
	oneThread(t)
	fixture.OnEachDevice(t, func(t *testing.T, device *torchbind.Device) {
		var seen rarities
		for seed := range uint64(6) {
			budget, width := int64(8*mib), 256 // about half of what the models total
			if device.IsCUDA() {
				budget, width = (48+34*int64(1+seed%3))*mib, 512
			}
			t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { randomOperations(t, device, seed, budget, width, &seen) })
		}
		seen.require(t, device, !device.IsCUDA()) // on a GPU, no model here is larger than a step
	})
}

// These models are large enough to hand their pages to one another.
func TestRandomConcurrentOperationsOnLargeModels(t *testing.T) {
	oneThread(t)
	randomOperations(t, fixture.CPU(t), 1, 128*mib, 1024, &rarities{})
}

// rarities count what a random run must reach to be worth its name.
type rarities struct{ partial, pushedOut atomic.Int64 }

func (r *rarities) observer() manager.Observer {
	return manager.Observer{
		Evicted: func(e manager.Eviction) { r.partial.Add(min(e.Left, 1)) },
		Called: func(c manager.Call) {
			if errors.Is(c.Err, manager.ErrQueueFull) && strings.Contains(c.Err.Error(), "the most calls waiting") {
				r.pushedOut.Add(1)
			}
		},
	}
}

func (r *rarities) require(t *testing.T, device *torchbind.Device, partial bool) {
	t.Logf("%d partial evictions, %d calls pushed out of a line", r.partial.Load(), r.pushedOut.Load())
	require.Equal(t, partial, r.partial.Load() > 0)
	if !device.IsCUDA() { // a GPU's calls may be too quick for a line to form
		require.Positive(t, r.pushedOut.Load())
	}
}

// flood makes more calls of one model at once than its line lets in.
func (h *harness) flood(ctx context.Context, name string, calls int) error {
	errs := make([]error, calls)
	var callers sync.WaitGroup
	for i := range errs {
		callers.Go(func() { errs[i] = h.try(ctx, name, 1, uint64(i)) })
	}
	callers.Wait()
	return errors.Join(errs...)
}

func randomOperations(t *testing.T, device *torchbind.Device, seed uint64, budget int64, width int, seen *rarities) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	const models, workers, steps = 6, 8, 150
	var (
		h        *harness
		mu       sync.Mutex
		problems error
	)
	complain := func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		problems = errors.Join(problems, fmt.Errorf(format, args...))
	}
	h = start(t, device, manager.Config{
		Budget: budget, HostBudget: 48 * mib, Lanes: 1 + int(seed%3), MaxQueue: workers + 2, IdleTimeout: 5 * time.Millisecond,
	})
	h.Observe(seen.observer())
	h.Observe(manager.Observer{
		Evicted: func(e manager.Eviction) {
			// Models 0 and 1 keep their first version, so their name leads to the entry that was evicted.
			if model, _ := h.Stats().Model(e.Model); e.Model < "2" && e.From == manager.TierDevice && model.InUse {
				complain("evicted while in use: %+v", e)
			}
		},
	})
	for i := range models {
		h.addSpec(fmt.Sprint(i), fixture.Spec{Seed: seed * models, Layers: 4 + 3*i, Width: width, Counter: i == 1},
			manager.WithPriority(i%2*int(seed%2)))
	}

	var group errgroup.Group
	for worker := range uint64(workers) {
		group.Go(func() error {
			random := rand.New(rand.NewPCG(seed, worker))
			for range steps {
				if err := h.randomOperation(random, models, budget); err != nil {
					return err
				}
				held, err := device.Stats()
				if s := h.Stats(); err != nil || s.Used > budget || held.Paged > budget || held.Pinned > s.HostBudget {
					complain("over budget: %+v, %+v, %v", held, s, err)
				}
			}
			return nil
		})
	}
	require.NoError(t, group.Wait())
	eventually(t, func() bool { s := h.Stats(); return s.Waiting+s.Running == 0 })
	// Loads that their callers left, and evictions for idleness, may still be under way.
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.NoError(t, h.Audit()) }, 30*time.Second, time.Millisecond)
	stats := h.Stats()
	require.Greater(t, stats.Calls, int64(workers*steps/8))
	require.Greater(t, stats.Evictions, int64(steps/4))
	require.NoError(t, h.Close())
	require.NoError(t, problems)
}

// randomOperation returns only errors that the other operations cannot explain.
func (h *harness) randomOperation(random *rand.Rand, models int, budget int64) (err error) {
	timeout, hurried := time.Minute, random.IntN(5) == 0
	if hurried {
		timeout = time.Duration(random.IntN(3000)) * time.Microsecond
	}
	ctx, cancel := context.WithTimeout(h.t.Context(), timeout)
	defer cancel()
	name := fmt.Sprint(random.IntN(models))
	switch kind := random.IntN(40); {
	case kind < 2:
		err = h.Prefetch(ctx, name)
	case kind < 4:
		err = h.EvictTo(ctx, name, []manager.Tier{manager.TierHost, manager.TierFile}[kind%2])
	case kind < 6:
		err = errors.Join(h.Pin(ctx, name), h.try(ctx, name, 1, 0), h.Unpin(name))
	case kind < 7:
		err = errors.Join(h.SetBudget(ctx, random.Int64N(budget)), h.SetBudget(h.t.Context(), budget))
	case kind < 8:
		err = errors.Join(h.device.ReleaseWorkspaces(), h.device.EmptyCache())
	case kind < 9 && name >= "2":
		err = h.Unregister(ctx, name)
	case kind < 14 && name >= "2":
		err = h.Register(ctx, name, h.models[name].Path)
	case kind >= 38:
		err = h.flood(ctx, name, 8)
	default:
		err = h.try(ctx, name, 1+random.IntN(3)*random.IntN(40), random.Uint64())
	}
	return unexplained(err, func(err error) bool {
		for _, expected := range []error{manager.ErrNotFound, manager.ErrPinned, manager.ErrTooLarge, manager.ErrQueueFull} {
			if errors.Is(err, expected) {
				return true
			}
		}
		// The model with state gets no second attempt when the budget has been lowered under it.
		return hurried && errors.Is(err, context.DeadlineExceeded) || name == "1" && errors.Is(err, torchbind.ErrOutOfMemory)
	})
}

// unexplained looks at each of several joined errors on its own.
func unexplained(err error, explained func(error) bool) (left error) {
	parts := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		parts = joined.Unwrap()
	}
	for _, part := range parts {
		if part != nil && !explained(part) {
			left = errors.Join(left, part)
		}
	}
	return left
}

package manager_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/torchmem/torchmem/internal/fixture"
	"github.com/torchmem/torchmem/manager"
)

// stall calls a model that needs an eviction, and stops it there, at the head of the queue, until resume.
func (h *harness) stall(callers *errgroup.Group, name string) (resume func()) {
	var once sync.Once
	stalled, resumed := make(chan struct{}), make(chan struct{})
	h.Observe(manager.Observer{Evicted: func(manager.Eviction) {
		once.Do(func() {
			close(stalled)
			<-resumed
		})
	}})
	h.queue(callers, name, 1)
	<-stalled
	resume = sync.OnceFunc(func() { close(resumed) })
	h.t.Cleanup(resume)
	return resume
}

// queue starts calls, and returns when they are waiting.
func (h *harness) queue(callers *errgroup.Group, name string, count int) {
	want := h.Stats().Waiting + count
	for seed := range uint64(count) {
		callers.Go(func() error { return h.try(h.t.Context(), name, 1, seed) })
	}
	eventually(h.t, func() bool { return h.Stats().Waiting == want })
}

func TestCallsWaitInABoundedQueue(t *testing.T) {
	device := fixture.CPU(t)
	h := start(t, device, manager.Config{Budget: roomFor(device, 1), MaxQueue: 4})
	h.add("a", "b")
	h.call("a")
	var callers errgroup.Group
	resume := h.stall(&callers, "b")
	h.queue(&callers, "a", 1)

	ctx, cancel := context.WithCancel(t.Context())
	cancelled := make(chan error)
	for range 2 { // one waits to be admitted, and one in its model's line
		go func() { cancelled <- h.try(ctx, "b", 1, 3) }()
	}
	eventually(t, func() bool { return h.Stats().Waiting == 4 })
	require.ErrorIs(t, h.try(t.Context(), "a", 1, 4), manager.ErrQueueFull)

	cancel()
	require.ErrorIs(t, <-cancelled, context.Canceled)
	require.ErrorIs(t, <-cancelled, context.Canceled)
	require.Equal(t, 2, h.Stats().Waiting)
	resume()
	require.NoError(t, callers.Wait())
}

func TestAResidentModelGoesFirstWhileTheHeadHasPatience(t *testing.T) {
	for name, c := range map[string]struct {
		config    manager.Config
		overtakes bool
	}{
		"patient":      {manager.Config{Patience: time.Hour}, true},
		"overdue":      {manager.Config{Patience: time.Nanosecond}, false},
		"switched off": {manager.Config{Patience: time.Hour, DisableOvertaking: true}, false},
	} {
		t.Run(name, func(t *testing.T) {
			device := fixture.CPU(t)
			c.config.Budget = roomFor(device, 2)
			h := start(t, device, c.config)
			h.add("hot", "cold", "new")
			h.warm("hot", "cold", "new")
			h.call("cold", "hot", "hot")
			var callers errgroup.Group
			resume := h.stall(&callers, "new")
			if c.overtakes {
				h.call("hot")
			} else {
				h.queue(&callers, "hot", 1)
				require.Never(t, func() bool { return h.Stats().Waiting < 2 }, 50*time.Millisecond, time.Millisecond)
			}
			resume()
			require.NoError(t, callers.Wait())
		})
	}
}

func TestAFloodGivesWayAfterAFewCalls(t *testing.T) {
	device := fixture.CPU(t)
	h := start(t, device, manager.Config{Budget: roomFor(device, 1), DisablePartialEviction: true, Patience: time.Nanosecond})
	h.add("flooded", "first", "other")
	h.warm("flooded", "first", "other")
	h.call("flooded")
	var callers errgroup.Group
	resume := h.stall(&callers, "first")
	h.queue(&callers, "flooded", 50)
	h.queue(&callers, "other", 1)

	before, served := h.model("flooded").Calls, make(chan int64, 1)
	h.Observe(manager.Observer{Evicted: func(e manager.Eviction) {
		if e.Model == "other" && e.Cause == manager.CausePressure {
			served <- h.model("flooded").Calls - before
		}
	}})
	resume()
	require.NoError(t, callers.Wait())
	require.Equal(t, int64(2), <-served, "one call for the lane, and one behind it")
}

func TestAFloodThatFillsTheQueueShutsNoOtherModelOut(t *testing.T) {
	for name, stop := range map[string]func(*harness, *errgroup.Group) (resume func()){
		"making room": func(h *harness, callers *errgroup.Group) func() { return h.stall(callers, "flooded") },
		"loading": func(h *harness, callers *errgroup.Group) func() {
			resume := sync.OnceFunc(h.HoldLoads())
			h.t.Cleanup(resume)
			h.queue(callers, "flooded", 1)
			return resume
		},
	} {
		t.Run(name, func(t *testing.T) {
			device := fixture.CPU(t)
			h := start(t, device, manager.Config{Budget: roomFor(device, 1), MaxQueue: 10})
			h.add("flooded", "other")
			h.call("other")
			var (
				callers errgroup.Group
				refused atomic.Int64
			)
			resume := stop(h, &callers)
			for range 9 {
				callers.Go(func() error {
					err := h.try(t.Context(), "flooded", 1, 0)
					if errors.Is(err, manager.ErrQueueFull) {
						refused.Add(1)
						return nil
					}
					return err
				})
			}
			eventually(t, func() bool { return h.Stats().Waiting == 10 })
			require.ErrorIs(t, h.try(t.Context(), "flooded", 1, 0), manager.ErrQueueFull)

			callers.Go(func() error { return h.try(t.Context(), "other", 1, 0) })
			eventually(t, func() bool { return refused.Load() == 1 })
			require.LessOrEqual(t, h.Stats().Waiting, 10)
			resume()
			require.NoError(t, callers.Wait())
			require.Equal(t, int64(1), refused.Load())
		})
	}
}

func TestAHigherPriorityStaysWhileALowerOneIsBusy(t *testing.T) {
	device := fixture.CPU(t)
	h := start(t, device, manager.Config{Budget: roomFor(device, 2), DisableOvertaking: true})
	h.addSpec("high", fixture.Spec{Layers: 4, Width: 1024}, manager.WithPriority(1))
	h.add("low", "new")
	h.warm("high", "low", "new")
	h.call("high", "low")
	resume := sync.OnceFunc(h.HoldLane())
	defer resume()
	var callers errgroup.Group
	h.queue(&callers, "low", 1)
	h.queue(&callers, "new", 1)
	resume()
	require.NoError(t, callers.Wait())
	require.Equal(t, []string{"high", "new"}, h.resident())
}

// 32 calls of 100 ms or more take the average past 22 ms, and 20 ms is enough for the longest patience.
func TestSlowCallsLengthenThePatienceForTheLink(t *testing.T) {
	h := start(t, fixture.CPU(t), manager.Config{Lanes: 1})
	h.add("a")
	require.Equal(t, 25*time.Millisecond, h.LinkPatience())
	h.warm("a")
	resume := sync.OnceFunc(h.HoldLane())
	defer resume()
	var callers errgroup.Group
	h.queue(&callers, "a", 32)
	time.Sleep(100 * time.Millisecond)
	resume()
	require.NoError(t, callers.Wait())
	require.Equal(t, 100*time.Millisecond, h.LinkPatience())
}

// Package simulate replays requests through the manager's eviction code, with no device and no libtorch. It tells how
// much room a workload needs, and compares policies, a user's own too.
//
// Requests run one at a time, in order. Under concurrent calls the manager also spares models that calls are waiting
// for, so it tends to move less.
package simulate

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/torchmem/torchmem/manager/internal/eviction"
	"github.com/torchmem/torchmem/manager/policy"
)

// A Request is one call.
type Request struct {
	Model string
	Bytes int64         // of the model's weights; its first request's figure counts
	Run   time.Duration // once the model is resident; optional
}

// A Machine says how weights move.
type Machine struct {
	// Speed is that of a swap-in, in bytes a second.
	Speed float64
	// Step is the unit of partial eviction. Zero evicts models whole.
	Step int64
	// Overlaps means that a call runs while its weights arrive.
	Overlaps bool
}

// GPU is the manager on a GPU behind PCIe 5, with every model in pinned host memory.
func GPU() Machine { return Machine{Speed: float64(eviction.FromHost), Overlaps: true} }

// CPU is the manager on the CPU, with every file in the page cache.
func CPU() Machine { return Machine{Speed: float64(eviction.FromFile), Step: 2 << 20} }

// A Result sums up a replay. Each model's first arrival counts too.
type Result struct {
	Stalls     int64         `json:"stalls"` // calls that found weights missing
	Stalled    time.Duration `json:"stalled_ns"`
	MovedBytes int64         `json:"moved_bytes"`
}

// ErrTooLarge means that a model does not fit the room.
var ErrTooLarge = errors.New("too large for the budget")

type model struct {
	policy.Candidate // whose Bytes are those on the device
	size             int64
	demand           eviction.Demand
}

// Run replays the requests with room bytes for weights.
func (m Machine) Run(requests []Request, room int64, p policy.Policy) (Result, error) {
	var (
		result  Result
		models  = map[string]*model{}
		holders []*model
		ballot  eviction.Ballot[*model]
		speed   = eviction.Speed(m.Speed)
	)
	if m.Speed <= 0 || m.Step < 0 {
		return result, errors.New("a machine needs a speed above zero, and a step that is not negative")
	}
	free := room
	for i, r := range requests {
		tick, called := int64(i+1), models[r.Model]
		if called == nil {
			if r.Bytes > room {
				return Result{}, fmt.Errorf("model %q takes %d bytes of %d: %w", r.Model, r.Bytes, room, ErrTooLarge)
			}
			called = &model{Candidate: policy.Candidate{Name: r.Model}, size: r.Bytes}
			models[r.Model] = called
		}
		called.demand.Add(tick)
		called.LastUsed = time.Unix(tick, 0)
		called.Calls++
		missing := called.size - called.Bytes
		if missing <= 0 {
			continue
		}
		for free < missing {
			for _, h := range holders {
				if h != called {
					h.Share, h.Return = h.demand.Share(tick), speed.Time(h.Bytes)
					ballot.Add(h, eviction.Rank{}, h.Candidate)
				}
			}
			victim := ballot.Pick(p)
			keep := eviction.Keep(victim.Bytes, missing-free, m.Step)
			free, victim.Bytes = free+victim.Bytes-keep, keep
			holders = slices.DeleteFunc(holders, func(h *model) bool { return h.Bytes == 0 })
		}
		if called.Bytes == 0 {
			holders = append(holders, called)
		}
		free, called.Bytes = free-missing, called.size

		stall := speed.Time(missing)
		if m.Overlaps {
			stall = max(0, stall-r.Run)
		}
		result.Stalls++
		result.Stalled += stall
		result.MovedBytes += missing
	}
	return result, nil
}

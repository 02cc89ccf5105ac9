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

	"github.com/dustin/go-humanize"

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
	// Page is the unit in which a model takes room. Zero takes its exact size.
	Page int64
	// Step is the unit of partial eviction. Zero evicts models whole.
	Step int64
	// Overlaps means that a call runs while its weights arrive.
	Overlaps bool
}

// GPU is the manager on a GPU behind PCIe 5, with every model in pinned host memory.
func GPU() Machine {
	return Machine{Speed: float64(eviction.FromHost), Page: 2 << 20, Step: 32 << 20, Overlaps: true}
}

// CPU is the manager on the CPU, with every file in the page cache.
func CPU() Machine { return Machine{Speed: float64(eviction.FromFile), Step: 2 << 20} }

// Footprint is the room that so many bytes of weights take.
func (m Machine) Footprint(bytes int64) int64 {
	page := max(m.Page, 1)
	return (bytes + page - 1) / page * page
}

// A Result sums up a replay. Each model's first arrival counts too.
type Result struct {
	Stalls     int64         `json:"stalls"` // calls that found weights missing
	Stalled    time.Duration `json:"stalled_ns"`
	MovedBytes int64         `json:"moved_bytes"`
}

// ErrTooLarge means that a model does not fit the room.
var ErrTooLarge = errors.New("too large for the budget")

type model struct {
	policy.Candidate       // whose Bytes are those on the device
	weights, size    int64 // without and with the rest of its last page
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
	if !(m.Speed > 0) || m.Step < 0 {
		return result, errors.New("a machine needs a speed above zero, and a step that is not negative")
	}
	free := room
	for i, r := range requests {
		tick, called := int64(i+1), models[r.Model]
		if called == nil {
			called = &model{Name: r.Model, weights: r.Bytes, size: m.Footprint(r.Bytes)}
			if r.Bytes <= 0 {
				return Result{}, fmt.Errorf("the first request for model %q gives no size", r.Model)
			}
			if max(r.Bytes, called.size) > room {
				return Result{}, fmt.Errorf("model %q takes %s of %s: %w",
					r.Model, humanize.IBytes(uint64(called.size)), humanize.IBytes(uint64(max(room, 0))), ErrTooLarge)
			}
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
					h.Share = h.demand.Share(tick)
					ballot.Add(h, eviction.Rank{}, h.Candidate)
				}
			}
			victim := ballot.Pick(p)
			keep := eviction.Keep(victim.Bytes, missing-free, m.Step)
			free, victim.Bytes, victim.Return = free+victim.Bytes-keep, keep, speed.Time(keep)
			if keep == 0 {
				at := slices.Index(holders, victim)
				holders = slices.Delete(holders, at, at+1)
			}
		}
		if called.Bytes == 0 {
			holders = append(holders, called)
		}
		moved := max(0, called.weights-called.Bytes)
		free, called.Bytes, called.Return = free-missing, called.size, speed.Time(called.size)

		stall := speed.Time(moved)
		if m.Overlaps {
			stall = max(0, stall-r.Run)
		}
		result.Stalls++
		result.Stalled += stall
		result.MovedBytes += moved
	}
	return result, nil
}

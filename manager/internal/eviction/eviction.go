// Package eviction decides who gives way, and by how much. It touches no device, so the manager and the simulator run
// the same code.
package eviction

import (
	"cmp"
	"slices"
	"time"

	"github.com/torchmem/torchmem/manager/policy"
)

// A Rank says how firmly a model stays, whatever the policy.
type Rank struct {
	Priority int
	Awaited  bool // a call is waiting for it
}

func (r Rank) compare(other Rank) int {
	switch {
	case r.Priority != other.Priority:
		return cmp.Compare(r.Priority, other.Priority)
	case r.Awaited == other.Awaited:
		return 0
	case r.Awaited:
		return 1
	}
	return -1
}

// A Ballot collects the models of the lowest rank for a policy to pick from. The zero value is empty.
type Ballot[Model any] struct {
	rank       Rank
	models     []Model
	candidates []policy.Candidate
	shown      []policy.Candidate // the policy's copy, which it may sort
}

// Add offers a model.
func (b *Ballot[Model]) Add(model Model, rank Rank, candidate policy.Candidate) {
	switch order := rank.compare(b.rank); {
	case len(b.models) == 0 || order < 0:
		b.reset()
		b.rank = rank
	case order > 0:
		return
	}
	b.models, b.candidates = append(b.models, model), append(b.candidates, candidate)
}

// Pick gives the victim, or the zero value if there is none, and empties the ballot.
func (b *Ballot[Model]) Pick(p policy.Policy) (victim Model) {
	defer b.reset()
	if len(b.models) == 0 {
		return victim
	}
	b.shown = append(b.shown[:0], b.candidates...)
	at := min(max(p.Victim(b.shown), 0), len(b.models)-1)
	if b.shown[at] != b.candidates[at] {
		if moved := slices.Index(b.candidates, b.shown[at]); moved >= 0 {
			at = moved
		}
	}
	return b.models[at]
}

func (b *Ballot[Model]) reset() {
	clear(b.models)
	b.models, b.candidates = b.models[:0], b.candidates[:0]
}

// Keep is how much of a victim that holds held bytes stays when wanted bytes are needed. The weights that a call reads
// first are the ones that stay. A step of zero means that the model leaves whole.
func Keep(held, wanted, step int64) int64 {
	if step == 0 {
		return 0
	}
	return max(0, held-max(wanted, 1)) / step * step
}

// A Speed is in bytes a second.
type Speed float64

// Only the ratio of these matters to a policy.
const (
	// FromHost is a copy from pinned memory over PCIe 5.
	FromHost Speed = 50e9
	// FromFile is a read from the page cache, with CRCs, on a few cores.
	FromFile Speed = 5e9
)

// swapOverhead is what a swap-in adds to a call, however small the model.
const swapOverhead = 300 * time.Microsecond

// Time is how long a swap-in of so many bytes takes.
func (s Speed) Time(bytes int64) time.Duration {
	return swapOverhead + time.Duration(float64(bytes)/float64(s)*float64(time.Second))
}

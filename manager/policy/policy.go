// Package policy decides which model gives way when memory runs short.
//
// The manager first narrows the choice to the lowest priority and, within it, to models that no call is waiting for. A
// [Policy] picks among the rest.
package policy

import (
	"fmt"
	"math"
	"time"
)

// A Candidate is a model that may be evicted now: it is neither running nor pinned.
type Candidate struct {
	Name     string
	Bytes    int64 // what evicting all of it frees
	LastUsed time.Time
	Calls    int64 // since it was registered
	// Share estimates the part of the coming calls that are for this model, from 0 to 1. Recent calls count for most.
	Share float64
	// Return estimates the time to bring Bytes back, from the tier that they would fall to.
	Return time.Duration
}

// A Policy picks victims, for the device and for pinned host memory.
type Policy interface {
	// Victim gives an index into candidates, which is never empty, and which it may sort first. It is called under the
	// manager's lock, so it must be quick, must not call the manager, and must not keep the slice.
	Victim(candidates []Candidate) int
}

// Cost evicts the model whose absence is expected to cost the least time for each byte freed. It weighs how often and
// how lately a model was called, and how slow it is to bring back.
type Cost struct{}

// Victim implements [Policy].
func (Cost) Victim(candidates []Candidate) (at int) {
	least := math.Inf(1)
	for i := range candidates {
		c := &candidates[i]
		if loss := c.loss(); loss < least || loss == least && c.LastUsed.Before(candidates[at].LastUsed) {
			at, least = i, loss
		}
	}
	return at
}

func (c *Candidate) loss() float64 { return c.Share * float64(c.Return) / float64(max(c.Bytes, 1)) }

// LRU evicts the model that has gone unused for longest.
type LRU struct{}

// Victim implements [Policy].
func (LRU) Victim(candidates []Candidate) (at int) {
	for i := range candidates {
		if candidates[i].LastUsed.Before(candidates[at].LastUsed) {
			at = i
		}
	}
	return at
}

// Names lists the policies that [Named] knows, the default first.
func Names() []string { return []string{"cost", "lru"} }

// Named gives one of this package's policies.
func Named(name string) (Policy, error) {
	switch name {
	case "cost":
		return Cost{}, nil
	case "lru":
		return LRU{}, nil
	}
	return nil, fmt.Errorf("there is no policy %q; give cost or lru", name)
}

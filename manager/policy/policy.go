// Package policy decides which model gives way when memory runs short.
package policy

import "time"

// A Candidate is a model that may be evicted now: it is neither running nor pinned.
type Candidate struct {
	Name     string
	Bytes    int64 // what evicting it frees
	LastUsed time.Time
	Calls    int64 // since it was registered
}

// A Policy picks victims, for the device and for pinned host memory.
type Policy interface {
	// Victim gives an index into candidates, which is never empty. It is called under the manager's lock, so it must be
	// quick, must not call the manager, and must not keep the slice.
	Victim(candidates []Candidate) int
}

// LRU evicts the model that has gone unused for longest.
type LRU struct{}

// Victim implements [Policy].
func (LRU) Victim(candidates []Candidate) int {
	oldest := 0
	for i, c := range candidates {
		if c.LastUsed.Before(candidates[oldest].LastUsed) {
			oldest = i
		}
	}
	return oldest
}

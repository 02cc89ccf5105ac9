// Package admission is the arithmetic of the device budget: what a call needs, whether it fits, and what to do if not.
// It touches no device.
package admission

import "slices"

// A Ledger accounts for a budget. Its owner serialises access.
type Ledger struct {
	Budget int64
	Lanes  int

	Weights  int64 // of models that are resident, arriving or leaving; outside the allocator
	Graphs   int64 // held by the driver for captured graphs; outside the allocator
	Reserved int64 // held by the allocator, when last seen
	Floor    int64 // the part of Reserved that is live between calls, or belongs to graphs
	Stuck    int64 // how far Reserved stayed above Floor after the last Release

	needs []int64 // of admitted calls, ascending
}

// A Request asks for room for one call.
type Request struct {
	Weights int64 // not yet in the ledger
	Need    int64 // what the call will take from the allocator
}

// Used is what is held now.
func (l *Ledger) Used() int64 { return l.Weights + l.Graphs + l.Reserved }

// Cap is the most that the allocator may hold.
func (l *Ledger) Cap() int64 { return max(0, l.Budget-l.Weights-l.Graphs) }

// working is what the allocator must be able to hold with one more call admitted. However many calls are admitted,
// only one runs on each lane, and the allocator flushes its own cache before it fails.
func (l *Ledger) working(need int64) int64 {
	largest := l.needs[max(0, len(l.needs)-l.Lanes):]
	total := l.Floor
	for _, n := range largest {
		total += n
	}
	if len(largest) < l.Lanes {
		return total + need
	}
	return total + max(0, need-largest[0])
}

// Fits reports whether the request can be admitted as things stand.
func (l *Ledger) Fits(r Request) bool { return l.Shortfall(r) <= 0 }

// Shortfall is how many bytes of weights must go for the request to fit.
func (l *Ledger) Shortfall(r Request) int64 {
	return l.Weights + r.Weights + l.Graphs + max(l.Reserved, l.working(r.Need)) - l.Budget
}

// Room is the largest need that fits beside weights bytes of weights and no other call.
func (l *Ledger) Room(weights int64) int64 { return max(0, l.Budget-weights-l.Graphs-l.Floor) }

// Begin records an admitted call's need, until End.
func (l *Ledger) Begin(need int64) {
	at, _ := slices.BinarySearch(l.needs, need)
	l.needs = slices.Insert(l.needs, at, need)
}

// Calls counts the admitted calls.
func (l *Ledger) Calls() int { return len(l.needs) }

// End undoes Begin.
func (l *Ledger) End(need int64) {
	at, _ := slices.BinarySearch(l.needs, need)
	l.needs = slices.Delete(l.needs, at, at+1)
}

// A Step is what to do next for the request at the head of the queue.
type Step int

// The steps, from the cheapest.
const (
	Admit      Step = iota
	EmptyCache      // the allocator caches far more than the admitted calls need
	Evict           // ask the policy for a victim
	Wait            // for a call or an eviction to end
	Release         // free graphs, workspaces and the cache
	AdmitAlone      // the estimate does not fit, but the call might: give it all that is left
	Refuse
)

// A Situation is what the ledger cannot know.
type Situation struct {
	Victim   bool // some model can be evicted
	Busy     bool // memory is on its way back
	Emptied  bool // EmptyCache has been tried for this request
	Released bool // so has Release
	// Fragmented is what [Ledger.Fragmented] said right after EmptyCache.
	Fragmented bool
	// KeepCache puts EmptyCache after every eviction.
	KeepCache bool
	// Replaying means that calls have long made no use of the cache.
	Replaying bool
}

// idleShare is the part of the budget that may lie unused in the cache while models are evicted. Emptying the cache for
// less would only make the next call allocate it again.
const idleShare = 8

// minFragmented is more than rounding to the allocator's segments can explain.
const minFragmented = 64 << 20

// Fragmented reports, of a cache that has just been emptied, whether much of it stayed. A workspace that was cut from a
// huge free block holds all of that block, and only Release cures that.
func (l *Ledger) Fragmented() bool {
	return l.Reserved-l.working(0)-l.Stuck > max(l.Budget/idleShare, minFragmented)
}

// Next decides what to do for a request.
func (l *Ledger) Next(r Request, s Situation) Step {
	idle := l.Reserved - l.working(r.Need)
	switch {
	case l.Fits(r):
		return Admit
	case !s.Emptied && idle > 0 && ((idle > l.Budget/idleShare || s.Replaying) && !s.KeepCache || !s.Victim):
		return EmptyCache
	case s.Fragmented && !s.Released:
		return Release
	case s.Victim:
		return Evict
	case s.Busy || len(l.needs) > 0:
		return Wait
	case !s.Released:
		return Release
	case l.Fits(Request{Weights: r.Weights}):
		return AdmitAlone
	}
	return Refuse
}

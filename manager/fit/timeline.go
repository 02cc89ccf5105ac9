package fit

import (
	"math"

	"github.com/torchmem/torchmem/torchbind"
)

// A place is where allocations come from. The purpose keeps a workspace that comes and goes with the batch size from
// shifting the order of its operator's tensors.
type place struct {
	site    *torchbind.Site
	purpose torchbind.Purpose
}

func (p place) isWorkspace() bool {
	return p.purpose == torchbind.PurposeWorkspace || p.purpose == torchbind.PurposeScratch
}

type allocation struct {
	place
	requested int64
	law       law
	irregular bool
}

// An action makes or frees one of a timeline's allocations.
type action struct {
	allocation int
	frees      bool
}

// A timeline is the trace of one batch size.
type timeline struct {
	Measurement
	cuda     bool
	weights  int64               // allocated by the load
	segments []torchbind.Segment // after it
	stream   uint64              // of the calls

	allocations []allocation
	actions     []action
	byPlace     map[place][]int // allocations, in order
	mostLive    map[place]int
}

func (t *timeline) read(events []torchbind.Event) {
	t.byPlace, t.mostLive = map[place][]int{}, map[place]int{}
	live, liveAt := map[uint64]int{}, map[place]int{}
	for _, e := range events {
		switch e.Kind {
		case torchbind.EventAlloc:
			at, index := place{e.Site, e.Purpose}, len(t.allocations)
			t.stream = e.Stream
			t.allocations, t.actions = append(t.allocations, allocation{place: at, requested: e.Requested}), append(t.actions, action{index, false})
			live[e.Address], t.byPlace[at] = index, append(t.byPlace[at], index)
			liveAt[at]++
			t.mostLive[at] = max(t.mostLive[at], liveAt[at])
		case torchbind.EventFree:
			if index, known := live[e.Address]; known {
				delete(live, e.Address)
				liveAt[t.allocations[index].place]--
				t.actions = append(t.actions, action{index, true})
			}
		}
	}
}

// An outcome is what playing a timeline gives.
type outcome struct {
	peak, workspace int64
	site            *torchbind.Site
	refused         bool // by the cap
}

// play makes and frees the allocations at another batch's sizes, under a cap or NoCap.
func (t *timeline) play(batch int, which estimate, limit int64) outcome {
	var (
		memory          = t.newAllocator(limit)
		blocks          = make([]*block, len(t.allocations))
		live, workspace = t.weights, int64(0)
		o               = outcome{peak: live}
	)
	for _, act := range t.actions {
		a := &t.allocations[act.allocation]
		var change int64
		if act.frees {
			change = -blocks[act.allocation].size
			memory.free(blocks[act.allocation])
		} else {
			size := a.requested
			if batch != t.Batch {
				size = a.law.size(batch, which)
			}
			b := memory.allocate(size)
			if b == nil {
				return outcome{peak: math.MaxInt64, refused: true}
			}
			blocks[act.allocation], change = b, b.size
		}
		if live += change; a.isWorkspace() {
			workspace += change
		}
		if live > o.peak {
			o = outcome{peak: live, workspace: workspace, site: a.site}
		}
		if live > largestSize {
			break // before the sum overflows
		}
	}
	return o
}

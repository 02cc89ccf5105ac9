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

	allocations []*allocation
	actions     []action
	uses        map[place]*use
}

// A use is what one place allocated in one timeline.
type use struct {
	allocations          []*allocation // in order
	largest              int64
	live, mostLive       int
	liveBytes, mostBytes int64
}

// depth is the most that was live at once, in units of the largest allocation.
func (u *use) depth() float64 { return float64(u.mostBytes) / float64(u.largest) }

func (t *timeline) read(events []torchbind.Event) {
	t.uses = map[place]*use{}
	live := map[uint64]int{}
	for _, e := range events {
		if index, known := live[e.Address]; known && e.Kind == torchbind.EventFree {
			delete(live, e.Address)
			a := t.allocations[index]
			u := t.uses[a.place]
			u.live, u.liveBytes = u.live-1, u.liveBytes-a.requested
			t.actions = append(t.actions, action{index, true})
		}
		if e.Kind != torchbind.EventAlloc {
			continue
		}
		a := &allocation{place: place{e.Site, e.Purpose}, requested: e.Requested}
		live[e.Address], t.stream = len(t.allocations), e.Stream
		t.allocations, t.actions = append(t.allocations, a), append(t.actions, action{len(t.allocations), false})
		u := t.uses[a.place]
		if u == nil {
			u = &use{}
			t.uses[a.place] = u
		}
		u.allocations, u.live, u.liveBytes = append(u.allocations, a), u.live+1, u.liveBytes+a.requested
		u.largest, u.mostLive, u.mostBytes = max(u.largest, a.requested), max(u.mostLive, u.live), max(u.mostBytes, u.liveBytes)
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
		a := t.allocations[act.allocation]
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

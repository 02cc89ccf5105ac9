package fit

import (
	"math"
	"strings"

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

// isConvolved reports whether the place makes a convolution's result.
func (p place) isConvolved() bool {
	return p.purpose == torchbind.PurposeOperator && p.site != nil && strings.Contains(p.site.Operator, "conv")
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
	weights  int64               // what the load left in use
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

// A player keeps the sums while a timeline is played.
type player struct {
	outcome
	memory             allocator
	blocks             map[*allocation]*block // the live ones
	live, inWorkspaces int64
}

// play makes and frees the allocations at another batch's sizes, under a cap or NoCap.
func (t *timeline) play(batch int, which estimate, limit int64) outcome {
	p := player{peak: t.weights, memory: t.newAllocator(limit), blocks: map[*allocation]*block{}, live: t.weights}
	for _, act := range t.actions {
		switch a := t.allocations[act.allocation]; {
		case p.refused:
			return p.outcome
		case act.frees:
			p.free(a)
		case batch == t.Batch:
			p.allocate(a, a.requested)
		default:
			size := a.law.size(batch, which)
			if p.allocate(a, size); which == high && t.cuda && a.isConvolved() {
				p.transpose(a, size)
			}
		}
	}
	return p.outcome
}

func (p *player) allocate(a *allocation, size int64) {
	b := p.memory.allocate(size)
	if b == nil || p.live > largestSize {
		p.outcome = outcome{peak: math.MaxInt64, refused: true}
		return
	}
	p.blocks[a] = b
	if p.count(a, b.size); p.live > p.peak {
		p.outcome = outcome{peak: p.live, workspace: p.inWorkspaces, site: a.site}
	}
}

func (p *player) free(a *allocation) {
	if b := p.blocks[a]; b != nil {
		delete(p.blocks, a)
		p.count(a, -b.size)
		p.memory.free(b)
	}
}

func (p *player) count(a *allocation, change int64) {
	if p.live += change; a.isWorkspace() {
		p.inWorkspaces += change
	}
}

// transpose plays a workspace that no small batch may have shown: cuDNN can choose to copy a convolution's input and
// result into another layout. The largest other live tensor stands for the input.
func (p *player) transpose(result *allocation, size int64) {
	var input int64
	for a, b := range p.blocks {
		if a != result && !a.isWorkspace() {
			input = max(input, b.size)
		}
	}
	copies := &allocation{place: place{result.site, torchbind.PurposeScratch}}
	p.allocate(copies, input+size)
	p.free(copies)
}

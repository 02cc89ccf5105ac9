package report

import (
	"cmp"
	"maps"

	"github.com/torchmem/torchmem/torchbind"
)

// An origin is who took a block, and for what.
type origin struct {
	site *torchbind.Site // nil unless the model's code took it for itself
	kind Kind
}

type block struct {
	origin
	requested, rounding int64
}

// A ledger replays the allocator's events, and so knows the origin of each live block.
type ledger struct {
	blocks              map[uint64]block
	live                Account
	allocated, reserved int64
	pools               int64   // the part of reserved that graphs hold
	paged               Account // the part of live that lies outside the allocator
	events, stage       int

	peak     peak
	refusal  *OutOfMemory // the latest
	refusals int
	timeline timeline
}

type peak struct {
	bytes      int64
	stage      int
	code, rest []Site
}

func newLedger() ledger {
	return ledger{blocks: map[uint64]block{}, live: Account{}, peak: peak{code: []Site{}}}
}

// inherit takes on the totals of a device that is in use. The origin of that memory is unknown.
func (l *ledger) inherit(stats torchbind.Stats) {
	l.allocated, l.reserved = stats.Allocated, stats.Reserved
}

var kindOf = map[torchbind.Purpose]Kind{
	torchbind.PurposeOperator: Activations, torchbind.PurposeArgument: Inputs, torchbind.PurposeWeights: Weights,
	torchbind.PurposeWorkspace: Workspaces, torchbind.PurposeScratch: Workspaces,
	torchbind.PurposeBackward: Gradients, torchbind.PurposeOptimizer: Optimiser,
}

func originOf(event torchbind.Event) origin {
	if event.Purpose == torchbind.PurposeWorkspace {
		return origin{kind: Workspaces} // every later operator shares it with the one that came first
	}
	return origin{event.Site, kindOf[event.Purpose]}
}

// replay applies events, after which the blocks at the addresses in outputs hold results.
func (l *ledger) replay(events []torchbind.Event, outputs map[uint64]bool) {
	// Listing the live blocks is slow, so first find the two events that need it.
	highest, refused := -1, -1
	level, most := l.allocated+l.paged.Total(), l.peak.bytes
	born := map[uint64]int{}
	for i, event := range events {
		switch event.Kind {
		case torchbind.EventAlloc:
			if level += event.Bytes; level > most {
				highest, most = i, level
			}
			if outputs[event.Address] {
				born[event.Address] = i
			}
		case torchbind.EventFree:
			level -= event.Bytes
		case torchbind.EventOutOfMemory:
			refused = i
		}
	}
	for i, event := range events {
		from := originOf(event)
		if at, ok := born[event.Address]; ok && at == i && from.kind == Activations {
			from.kind = Outputs
		}
		l.apply(event, from)
		if i == highest {
			l.peak = peak{bytes: most, stage: l.stage}
			l.peak.code, l.peak.rest = l.sites()
		}
		if i == refused {
			code, rest := l.sites()
			l.refusal = &OutOfMemory{
				Asked:   origin{event.Site, from.kind}.describe(event.Requested, 1),
				Holders: largestFirst(append(code, rest...)),
			}
		}
		l.events++
		l.timeline.add(l.allocated, l.events, l.point)
	}
	for address, b := range l.blocks {
		if b.kind == Outputs && !outputs[address] { // the model has kept what it returned
			l.live[Outputs] -= b.requested
			l.live[Activations] += b.requested
			b.kind = Activations
			l.blocks[address] = b
		}
	}
}

func (l *ledger) apply(event torchbind.Event, from origin) {
	switch event.Kind {
	case torchbind.EventAlloc:
		b := block{from, event.Requested, event.Bytes - event.Requested}
		l.blocks[event.Address] = b
		l.allocated += event.Bytes
		l.live[b.kind] += b.requested
		l.live[Rounding] += b.rounding
	case torchbind.EventFree:
		l.allocated -= event.Bytes
		if b, known := l.blocks[event.Address]; known {
			delete(l.blocks, event.Address)
			l.live[b.kind] -= b.requested
			l.live[Rounding] -= b.rounding
		}
	case torchbind.EventSegmentAlloc:
		l.reserve(event, event.Bytes)
	case torchbind.EventSegmentFree:
		l.reserve(event, -event.Bytes)
	case torchbind.EventOutOfMemory:
		l.refusals++
	}
}

func (l *ledger) reserve(event torchbind.Event, bytes int64) {
	if l.reserved += bytes; event.Pool != 0 {
		l.pools += bytes
	}
}

// setPaged divides the manager's pages into weights and rounding, and adds the packed weights.
func (l *ledger) setPaged(pages, packed, allWeights int64) {
	weights := min(pages, max(0, allWeights-packed-l.live[Weights]))
	l.paged = Account{Weights: weights + packed, Rounding: pages - weights}
}

func (l *ledger) point() Point {
	return Point{Event: l.events, Stage: l.stage, Live: sum(l.live, l.paged), Reserved: l.reserved + l.paged.Total()}
}

func (l *ledger) endStage() {
	l.timeline.endStage(l.point())
	l.stage++
}

// takePeak gives the peak since it was last called.
func (l *ledger) takePeak() peak {
	taken := l.peak
	l.peak = peak{stage: l.stage, code: []Site{}}
	return taken
}

// sites groups what is alive into that which the model's code took, and the rest.
func (l *ledger) sites() (code, rest []Site) {
	groups := map[origin]Site{}
	add := func(from origin, bytes int64, blocks int) {
		groups[from] = Site{Bytes: groups[from].Bytes + bytes, Blocks: groups[from].Blocks + blocks}
	}
	for _, b := range l.blocks {
		add(b.origin, b.requested, 1)
	}
	outside := Account{Rounding: l.live[Rounding], Unattributed: l.allocated - l.live.Total()}
	for kind, bytes := range sum(outside, l.paged) {
		add(origin{kind: kind}, bytes, 0)
	}
	code = []Site{}
	for from, group := range groups {
		if site := from.describe(group.Bytes, group.Blocks); from.site != nil {
			code = append(code, site)
		} else {
			rest = append(rest, site)
		}
	}
	return largestFirst(code), largestFirst(rest)
}

func (l *ledger) bySite() map[origin]int64 {
	held := map[origin]int64{}
	for _, b := range l.blocks {
		if b.kind != Weights {
			held[b.origin] += b.requested
		}
	}
	return held
}

func (o origin) describe(bytes int64, blocks int) Site {
	frame := o.site.UserFrame()
	site := Site{File: frame.File, Line: frame.Line, Bytes: bytes, Kind: o.kind, Blocks: blocks}
	from := cmp.Or(o.site, &torchbind.Site{})
	site.Operator, site.Module = from.Operator, from.Module
	for _, frame := range from.Frames {
		site.Frames = append(site.Frames, Frame(frame))
	}
	return site
}

// sum adds accounts, and leaves out the rows that come to nothing.
func sum(accounts ...Account) Account {
	total := Account{}
	for _, account := range accounts {
		for kind, bytes := range account {
			total[kind] += bytes
		}
	}
	maps.DeleteFunc(total, func(_ Kind, bytes int64) bool { return bytes == 0 })
	return total
}

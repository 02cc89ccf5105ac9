package format

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/torchmem/torchmem/torchbind"
)

// A heap is an allocator's state, rebuilt from its events.
type heap struct {
	spans []span // in order of address
	live  map[uint64]torchbind.Event
	// expandable says that segments grew or shrank in place. Their events look like any other's, but a block may lie
	// across two of them, and a part of one may be returned.
	expandable bool
}

// A span is a stretch of reserved addresses.
type span struct{ start, end, stream uint64 }

func spanOf(e torchbind.Event) span { return span{e.Address, e.Address + uint64(e.Bytes), e.Stream} }

func replay(events []torchbind.Event) *heap {
	h := &heap{live: map[uint64]torchbind.Event{}}
	for _, e := range events {
		s := spanOf(e)
		i := sort.Search(len(h.spans), func(i int) bool { return h.spans[i].end > s.start })
		switch e.Kind {
		case torchbind.EventSegmentAlloc:
			h.spans = slices.Insert(h.spans, i, s)
		case torchbind.EventSegmentFree:
			h.expandable = h.expandable || i < len(h.spans) && (h.spans[i].start != s.start || h.spans[i].end != s.end)
			h.unmap(i, s)
		case torchbind.EventAlloc:
			h.expandable = h.expandable || i < len(h.spans) && h.spans[i].end < s.end
			h.live[e.Address] = e
		case torchbind.EventFree:
			delete(h.live, e.Address)
		}
	}
	for i := len(h.spans) - 1; i > 0 && h.expandable; i-- {
		if lower := &h.spans[i-1]; lower.end == h.spans[i].start && lower.stream == h.spans[i].stream {
			lower.end = h.spans[i].end
			h.spans = slices.Delete(h.spans, i, i+1)
		}
	}
	return h
}

// unmap takes a stretch out of the spans, of which it touches none before the i'th.
func (h *heap) unmap(i int, gone span) {
	var kept []span
	j := i
	for ; j < len(h.spans) && h.spans[j].start < gone.end; j++ {
		s := h.spans[j]
		if s.start < gone.start {
			kept = append(kept, span{s.start, gone.start, s.stream})
		}
		if s.end > gone.end {
			kept = append(kept, span{gone.end, s.end, s.stream})
		}
	}
	h.spans = slices.Replace(h.spans, i, j, kept...)
}

// blocks gives the live allocations of each span, in order of address.
func (h *heap) blocks() map[span][]torchbind.Event {
	blocks, spans := map[span][]torchbind.Event{}, h.spans
	for _, e := range slices.SortedFunc(maps.Values(h.live), func(a, b torchbind.Event) int { return cmp.Compare(a.Address, b.Address) }) {
		for len(spans) > 0 && spans[0].end <= e.Address {
			spans = spans[1:]
		}
		if len(spans) > 0 && spans[0].start <= e.Address {
			blocks[spans[0]] = append(blocks[spans[0]], e)
		}
	}
	return blocks
}

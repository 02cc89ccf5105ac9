package fit

import (
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// An allocator imitates a device's, to find what rounding and fragmentation add to a timeline.
type allocator interface {
	// allocate gives a block whose size counts as allocated, or nil if the cap refuses it.
	allocate(requested int64) *block
	free(*block)
}

type block struct {
	size       int64
	small      bool
	live       bool
	prev, next *block // its neighbours in the segment
}

// The sizes of libtorch's CUDA caching allocator, at its default settings.
const (
	blockUnit     = 512
	largestSmall  = 1 << 20 // larger requests come from another pool
	smallSegment  = 2 << 20
	sharedSegment = 20 << 20 // for requests below ownSegment
	ownSegment    = 10 << 20
	segmentUnit   = 2 << 20
)

func roundUp(size, unit int64) int64 { return (size + unit - 1) / unit * unit }

func (t *timeline) newAllocator(limit int64) allocator {
	if limit == torchbind.NoCap {
		limit = 4 * largestSize
	}
	if !t.cuda {
		return &mapping{unit: 1, room: limit - withWaste(t.weights)}
	}
	c := &caching{room: limit - 1} // libtorch keeps the cap as a fraction, which may round down
	for _, s := range t.segments {
		if c.room -= s.Size; s.Stream == t.stream {
			c.adopt(s)
		}
	}
	if slices.ContainsFunc(t.segments, func(s torchbind.Segment) bool { return s.Expandable }) {
		return &mapping{unit: blockUnit, room: c.room - 2*sharedSegment}
	}
	return c
}

// mapping stands for the CPU's allocator, which wastes under an eighth of a block, and for expandable segments. Both can
// return any free block to the system.
type mapping struct{ unit, room int64 }

func withWaste(size int64) int64 { return size + size/8 + 128 }

func (m *mapping) allocate(requested int64) *block {
	size := roundUp(requested, m.unit)
	if m.room -= withWaste(size); m.room < 0 {
		return nil
	}
	return &block{size: size}
}

func (m *mapping) free(b *block) { m.room += withWaste(b.size) }

// caching is libtorch's CUDA allocator for one stream: best fit, in segments that are split and merged, and that go back
// to the driver only when wholly free and the cap is met.
type caching struct {
	cached []*block
	room   int64 // under the cap
}

func (c *caching) adopt(s torchbind.Segment) {
	var prev *block
	for _, given := range s.Blocks {
		b := &block{size: given.Size, small: s.Small, live: given.Live, prev: prev}
		if prev != nil {
			prev.next = b
		}
		if prev = b; !b.live {
			c.cached = append(c.cached, b)
		}
	}
}

func (c *caching) allocate(requested int64) *block {
	size := roundUp(max(requested, 1), blockUnit)
	small := size <= largestSmall
	var best *block
	for _, b := range c.cached {
		if b.small == small && b.size >= size && (best == nil || b.size < best.size) {
			best = b
		}
	}
	if best != nil {
		c.remove(best)
	} else if best = c.newSegment(size, small); best == nil {
		return nil
	}
	if rest := best.size - size; small && rest > 0 || rest > largestSmall {
		tail := &block{size: rest, small: small, prev: best, next: best.next}
		if tail.next != nil {
			tail.next.prev = tail
		}
		best.size, best.next, c.cached = size, tail, append(c.cached, tail)
	}
	best.live = true
	return best
}

func (c *caching) newSegment(size int64, small bool) *block {
	switch {
	case small:
		size = smallSegment
	case size < ownSegment:
		size = sharedSegment
	default:
		size = roundUp(size, segmentUnit)
	}
	if size > c.room {
		c.cached = slices.DeleteFunc(c.cached, func(b *block) bool {
			whole := b.prev == nil && b.next == nil
			if whole {
				c.room += b.size
			}
			return whole
		})
	}
	if size > c.room {
		return nil
	}
	c.room -= size
	return &block{size: size, small: small}
}

func (c *caching) remove(b *block) {
	at := slices.Index(c.cached, b)
	c.cached = slices.Delete(c.cached, at, at+1)
}

func (c *caching) free(b *block) {
	b.live = false
	if b.prev != nil && !b.prev.live {
		b = b.prev
		c.remove(b)
		b.absorbNext()
	}
	if b.next != nil && !b.next.live {
		c.remove(b.next)
		b.absorbNext()
	}
	c.cached = append(c.cached, b)
}

func (b *block) absorbNext() {
	b.size += b.next.size
	if b.next = b.next.next; b.next != nil {
		b.next.prev = b
	}
}

package fit

import (
	"cmp"
	"math"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// An estimate is one end of a prediction's range, or its middle.
type estimate int

const (
	likely estimate = iota
	low
	high
)

// largestSize is past any device, and small enough to add up.
const largestSize = 1 << 58

// A point is a figure at one batch size.
type point struct{ batch, value float64 }

func slope(a, b point) float64 { return (b.value - a.value) / (b.batch - a.batch) }

// A curve is a polynomial in the batch size, in Newton's form.
type curve struct{ nodes, coefficients []float64 }

// through gives the curve of least degree through the points.
func through(points ...point) (c curve) {
	for _, p := range points {
		c.nodes, c.coefficients = append(c.nodes, p.batch), append(c.coefficients, p.value)
	}
	for order := 1; order < len(points); order++ {
		for i := len(points) - 1; i >= order; i-- {
			c.coefficients[i] = (c.coefficients[i] - c.coefficients[i-1]) / (c.nodes[i] - c.nodes[i-order])
		}
	}
	return c
}

func line(from point, slope float64) curve {
	return curve{[]float64{from.batch, 0}, []float64{from.value, max(slope, 0)}}
}

func (c curve) at(batch float64) (value float64) {
	for i := len(c.nodes) - 1; i >= 0; i-- {
		value = value*(batch-c.nodes[i]) + c.coefficients[i]
	}
	return value
}

func (c curve) rises() bool { return c.coefficients[len(c.coefficients)-1] >= 0 }

// exactly finds the line or parabola through the last points, if the point before them lies on it too. Earlier ones may
// not, since libraries treat the smallest batches apart. Two points alone are taken as a line.
func exactly(points []point) (curve, bool) {
	for count := 2; count <= 3 && count <= len(points); count++ {
		rest := len(points) - count
		c := through(points[rest:]...)
		if c.rises() && (len(points) == 2 || rest > 0 && math.Abs(c.at(points[rest-1].batch)-points[rest-1].value) < 0.5) {
			return c, true
		}
	}
	return curve{}, false
}

// A law says how one allocation grows.
type law struct {
	sizes [3]curve // by estimate
	// copies is set if a loop over the batch keeps more allocations of this site alive at a larger batch. The one that was
	// traced then stands for several.
	copies *curve
}

func (l law) size(batch int, which estimate) int64 {
	size := max(l.sizes[which].at(float64(batch)), 0)
	if l.copies != nil {
		size *= max(l.copies.at(float64(batch)), 1)
	}
	return int64(min(math.Round(size), largestSize))
}

// newLaw fits an allocation's sizes, and reports whether they were regular.
func newLaw(points []point, scratch bool) (l law, regular bool) {
	first, last := points[0], points[len(points)-1]
	l.sizes[likely], regular = exactly(points)
	if regular && !scratch {
		l.sizes[low], l.sizes[high] = l.sizes[likely], l.sizes[likely]
		return l, true
	}
	steepest := 0.0
	for i := 1; i < len(points); i++ {
		steepest = max(steepest, slope(points[i-1], points[i]))
	}
	switch {
	case len(points) == 1:
		steepest = last.value / last.batch
		l.sizes[likely] = line(last, steepest)
	case !regular:
		l.sizes[likely] = line(last, min(slope(first, last), last.value/last.batch))
	}
	l.sizes[low], l.sizes[high] = line(last, 0), line(last, steepest)
	if all := through(points...); !scratch && len(points) > 2 && !slices.ContainsFunc(all.coefficients, func(c float64) bool { return c < 0 }) {
		l.sizes[high] = all // it grows ever faster
	}
	return l, regular
}

// learn gives each allocation of each timeline its law.
func (p *Profile) learn() {
	slices.SortFunc(p.timelines, func(a, b *timeline) int { return cmp.Compare(a.Batch, b.Batch) })
	for _, t := range p.timelines {
		p.Measured = append(p.Measured, t.Measurement)
		for at, indexes := range t.byPlace {
			copies, loops := p.copies(t, at)
			for order, index := range indexes {
				var regular bool
				a := &t.allocations[index]
				a.law, regular = newLaw(p.sizes(t, at, order, loops), at.purpose == torchbind.PurposeScratch)
				a.law.copies, a.irregular = copies, !regular && !at.isWorkspace()
			}
		}
	}
	for _, a := range p.nearest(MaxBatch).allocations {
		if a.irregular && a.site != nil && !slices.Contains(p.Irregular, a.site) {
			p.Irregular = append(p.Irregular, a.site)
		}
	}
}

// sizes finds, in each timeline, the match of an allocation of t. In a loop over the batch, that is the turn which is as
// far through the loop.
func (p *Profile) sizes(t *timeline, at place, order int, loops bool) (points []point) {
	for _, other := range p.timelines {
		indexes, match := other.byPlace[at], order
		if loops {
			match = ((order+1)*len(indexes) - 1) / len(t.byPlace[at])
		}
		if match >= 0 && match < len(indexes) {
			points = append(points, point{float64(other.Batch), float64(other.allocations[indexes[match]].requested)})
		}
	}
	return points
}

// copies reports whether a place lies in a loop over the batch, and if the loop keeps what it allocates, how many
// allocations each of t's stands for.
func (p *Profile) copies(t *timeline, at place) (_ *curve, loops bool) {
	var counts, kept []point
	for _, other := range p.timelines {
		counts = append(counts, point{float64(other.Batch), float64(len(other.byPlace[at]))})
		kept = append(kept, point{float64(other.Batch), float64(other.mostLive[at]) / float64(t.mostLive[at])})
	}
	if !keepsGrowing(counts) {
		return nil, false
	}
	if !keepsGrowing(kept) {
		return nil, true
	}
	return new(through(kept[len(kept)-2:]...)), true
}

// keepsGrowing looks at the last three points.
func keepsGrowing(points []point) bool {
	for i := max(1, len(points)-2); i < len(points); i++ {
		if points[i].value <= points[i-1].value {
			return false
		}
	}
	return true
}

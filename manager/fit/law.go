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
	sizes   [3]curve // by estimate
	scale   curve    // multiplies them; 1 outside loops
	regular bool     // it was seen to follow a line or a parabola
}

func (l law) size(batch int, which estimate) int64 {
	size := max(l.sizes[which].at(float64(batch)), 0) * max(l.scale.at(float64(batch)), 0)
	return int64(min(math.Round(size), largestSize))
}

// newLaw fits an allocation's sizes.
func newLaw(at place, points []point) law {
	l, scratch := law{scale: line(point{value: 1}, 0)}, at.purpose == torchbind.PurposeScratch
	first, last := points[0], points[len(points)-1]
	l.sizes[likely], l.regular = exactly(points)
	if l.regular && !scratch {
		l.sizes[low], l.sizes[high] = l.sizes[likely], l.sizes[likely]
		return l
	}
	steepest, fixed := 0.0, last.value
	for i := 1; i < len(points); i++ {
		steepest = max(steepest, slope(points[i-1], points[i]))
		fixed = min(fixed, max(through(points[i-1], points[i]).at(0), 0))
	}
	switch {
	case len(points) == 1:
		steepest = last.value / last.batch
		l.sizes[likely] = line(last, steepest)
	case !l.regular && scratch:
		// The algorithm has changed. Its fixed part, such as a copy of the weights, is taken to be the least seen.
		l.sizes[likely] = line(last, (last.value-fixed)/last.batch)
	case !l.regular:
		l.sizes[likely] = line(last, min(slope(first, last), last.value/last.batch))
	}
	l.sizes[low], l.sizes[high] = line(last, 0), line(last, steepest)
	if scratch {
		l.sizes[low] = line(point{}, 0) // another algorithm may need none
	} else if all := through(points...); len(points) > 2 && !slices.ContainsFunc(all.coefficients, func(c float64) bool { return c < 0 }) {
		l.sizes[high] = all // it grows ever faster
	}
	return l
}

// learn gives each allocation of each timeline its law.
func (p *Profile) learn() {
	slices.SortFunc(p.timelines, func(a, b *timeline) int { return cmp.Compare(a.Batch, b.Batch) })
	p.Measured, p.Irregular = nil, nil
	for i, t := range p.timelines {
		p.Measured = append(p.Measured, t.Measurement)
		for at, u := range t.uses {
			// A timeline predicts the batches up to the next, whose workspaces may come from other algorithms.
			least := probeCount
			if at.purpose == torchbind.PurposeScratch {
				least = 2
			}
			seen := evidence(p.timelines[:min(max(i+1, least), len(p.timelines))])
			loops := keepsGrowing(seen.across(at, func(u *use) (float64, bool) { return float64(len(u.allocations)), true }))
			for order, a := range u.allocations {
				if loops {
					a.law = seen.loopLaw(at, u, a)
					continue
				}
				a.law = newLaw(at, seen.across(at, func(other *use) (float64, bool) {
					if order >= len(other.allocations) {
						return 0, false
					}
					return float64(other.allocations[order].requested), true
				}))
			}
		}
	}
	for _, a := range p.nearest(MaxBatch).allocations {
		if !a.law.regular && !a.isWorkspace() && a.site != nil && !slices.Contains(p.Irregular, a.site) {
			p.Irregular = append(p.Irregular, a.site)
		}
	}
}

// evidence is the timelines that a law is drawn from, by batch.
type evidence []*timeline

// across takes a figure of one place from each timeline that has it.
func (e evidence) across(at place, figure func(*use) (float64, bool)) (points []point) {
	for _, t := range e {
		if u := t.uses[at]; u != nil {
			if value, ok := figure(u); ok {
				points = append(points, point{float64(t.Batch), value})
			}
		}
	}
	return points
}

// loopLaw is for a loop over the batch, whose turns cannot be matched one to one. Each allocation grows as the largest
// does. If the loop keeps what it allocates, each also stands for those of the turns that were not traced.
func (e evidence) loopLaw(at place, u *use, a *allocation) law {
	l := newLaw(at, e.across(at, func(u *use) (float64, bool) { return float64(u.largest), true }))
	share := float64(a.requested) / float64(u.largest)
	l.scale = line(point{value: share}, 0)
	if keepsGrowing(e.across(at, func(u *use) (float64, bool) { return float64(u.mostLive), true })) {
		kept := e.across(at, func(other *use) (float64, bool) { return share * other.depth() / u.depth(), true })
		l.scale = through(kept[len(kept)-2:]...)
	}
	return l
}

// keepsGrowing looks at the last three points.
func keepsGrowing(points []point) bool {
	for i := max(1, len(points)-2); i < len(points); i++ {
		if points[i].value <= points[i-1].value {
			return false
		}
	}
	return len(points) > 1
}

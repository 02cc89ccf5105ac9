package format

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/torchmem/torchmem/manager/report"
)

// The plot's area, in the units of its SVG. The template leaves room around it for labels.
const (
	plotWidth  = 1060.0
	plotHeight = 230.0
)

// free is the timeline's top layer: what the allocator holds beyond what is in use.
const free report.Kind = "free"

// A chart is a stacked plot of steps.
type chart struct {
	Layers []layer // the top one first: each is filled down to the axis, and the next covers its lower part
	Ticks  []mark
	Bands  []band
	Peak   *mark
	top    float64 // the bytes at the upper edge
}

type layer struct {
	Kind report.Kind
	Path string
}

type mark struct {
	X, Y  float64
	Label string
}

// A band is a named stretch of the x axis.
type band struct {
	Name     string
	X, Width float64
}

func (b band) Middle() float64 { return tenth(b.X + b.Width/2) }

// Slanted says that some band's name would not fit level under it.
func (c *chart) Slanted() bool {
	return slices.ContainsFunc(c.Bands, func(b band) bool { return 6.5*float64(len(b.Name)) > b.Width })
}

// Named gives the bands that lie far enough apart for their names.
func (c *chart) Named() (bands []band) {
	for _, b := range c.Bands {
		if len(bands) == 0 || b.Middle()-bands[len(bands)-1].Middle() >= 16 {
			bands = append(bands, b)
		}
	}
	return bands
}

// A step holds from x until the next step.
type step struct {
	x       float64
	account report.Account
}

func tenth(v float64) float64 { return math.Round(10*v) / 10 }

func (c *chart) y(bytes int64) float64 { return tenth(plotHeight * (1 - float64(bytes)/c.top)) }

func newChart(steps []step) *chart {
	var most int64
	var accounts []report.Account
	for _, s := range steps {
		most, accounts = max(most, s.account.Total()), append(accounts, s.account)
	}
	c := &chart{top: 1.08 * float64(max(most, 4))}
	// A power of two is a round figure in binary units.
	interval := math.Exp2(math.Ceil(math.Log2(c.top / 6)))
	for bytes := 0.0; bytes <= c.top; bytes += interval {
		c.Ticks = append(c.Ticks, mark{Y: c.y(int64(bytes)), Label: strings.Replace(report.Size(int64(bytes)), ".0", "", 1)})
	}

	heights := make([]int64, len(steps))
	for _, kind := range Kinds(accounts...) {
		var path strings.Builder
		fmt.Fprintf(&path, "M0 %g", plotHeight)
		last := plotHeight
		for i, s := range steps {
			heights[i] += max(0, s.account[kind])
			if y := c.y(heights[i]); y != last {
				fmt.Fprintf(&path, "H%gV%g", tenth(s.x), y)
				last = y
			}
		}
		fmt.Fprintf(&path, "H%gV%gZ", plotWidth, plotHeight)
		c.Layers = append(c.Layers, layer{kind, path.String()})
	}
	slices.Reverse(c.Layers)
	return c
}

// timelineChart draws the allocator through the stages. A stage's width grows with the root of its events, so that
// one with a single event still shows beside one with thousands.
func timelineChart(r *report.Report) *chart {
	points := make([][]report.Point, len(r.Stages))
	for _, p := range r.Timeline {
		if p.Stage >= 0 && p.Stage < len(points) {
			points[p.Stage] = append(points[p.Stage], p)
		}
	}
	widths, total := make([]float64, len(points)), 0.0
	for i, in := range points {
		widths[i] = 6 + math.Sqrt(float64(eventsIn(in)))
		total += widths[i]
	}

	var steps []step
	var bands []band
	var peak step
	x := 0.0
	for i, in := range points {
		width := plotWidth * widths[i] / total
		bands = append(bands, band{r.Stages[i].Name, tenth(x), tenth(width)})
		for _, p := range in {
			s := step{x + width*float64(p.Event-in[0].Event)/float64(eventsIn(in)), report.Account{}}
			maps.Copy(s.account, p.Live)
			s.account[free] = max(0, p.Reserved-p.Live.Total())
			steps = append(steps, s)
			if r.Stages[i].Name == r.PeakStage && p.Live.Total() > peak.account.Total() {
				peak = step{s.x, p.Live}
			}
		}
		x += width
	}
	if len(steps) == 0 {
		return nil
	}
	c := newChart(steps)
	if c.Bands = bands; peak.account != nil {
		c.Peak = &mark{tenth(peak.x), c.y(peak.account.Total()), "peak " + report.Size(r.PeakBytes)}
	}
	return c
}

func eventsIn(points []report.Point) int {
	if len(points) == 0 {
		return 0
	}
	return 1 + max(0, points[len(points)-1].Event-points[0].Event)
}

// growthChart draws what was held after each call, above the least that ever was. It is nil if that never changed.
func growthChart(g report.Growth) *chart {
	if len(g.Allocated) == 0 || slices.Min(g.Allocated) == slices.Max(g.Allocated) {
		return nil
	}
	var steps []step
	least, calls := slices.Min(g.Allocated), len(g.Allocated)
	for i, bytes := range g.Allocated {
		steps = append(steps, step{plotWidth * float64(i) / float64(calls), report.Account{"held": bytes - least}})
	}
	c := newChart(steps)
	for first, each := 0, (calls+7)/8; first < calls; first += each {
		last := min(first+each, calls)
		name := fmt.Sprintf("calls %d–%d", first+1, last)
		if last == first+1 {
			name = fmt.Sprintf("call %d", last)
		}
		unit := plotWidth / float64(calls)
		c.Bands = append(c.Bands, band{name, tenth(unit * float64(first)), tenth(unit * float64(last-first))})
	}
	return c
}

package emptycache

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/torchmem/torchmem/internal/svg"
)

// The plot has a row of panels for each workload, and in each panel a line for each policy. Sizes are in pixels.
const (
	labelWidth  = 100.0
	panelWidth  = 250.0
	panelGap    = 36.0
	barHeight   = 9.0
	linePadding = 8.0
	rowHeader   = 44.0
	rowFooter   = 30.0
	plotHeader  = 72.0
)

var colours = map[string]string{Standard: "#3b7dd8", Expandable: "#e8923a"}

// A panel draws a bar up to value, and a whisker from low to high.
type panel struct {
	title  string
	figure func(Figures) (value, low, high float64)
}

func (s Spread) bar() (value, low, high float64) { return s.Median, s.Min, s.Max }

var panels = []panel{
	{"p50, ms", func(f Figures) (_, _, _ float64) { return f.P50.bar() }},
	{"p99, ms", func(f Figures) (_, _, _ float64) { return f.P99.bar() }},
	{"mean memory to its peak, MiB", func(f Figures) (_, _, _ float64) {
		return float64(f.MeanBytes) / mib, float64(f.MeanBytes) / mib, float64(f.PeakBytes) / mib
	}},
}

// Plot draws the result as SVG.
func (r Result) Plot() []byte {
	var (
		c         svg.Canvas
		workloads []string
		settings  []string
		rows      = map[string][]Scenario{}
	)
	for _, s := range r.Scenarios {
		if rows[s.Workload] = append(rows[s.Workload], s); len(rows[s.Workload]) == 1 {
			workloads = append(workloads, s.Workload)
		}
		if !slices.Contains(settings, s.Segments) {
			settings = append(settings, s.Segments)
		}
	}
	c.Text(12, 24, `font-size="16" font-weight="bold"`, fmt.Sprintf("When to empty the cache: %s on %s", filepath.Base(r.Model), r.Product))
	c.Text(12, 44, `fill="#555"`, fmt.Sprintf("Recommended: %v. Bars are medians of %d rounds of %d calls; a latency's whisker spans the rounds. Shorter is better.",
		r.Recommendation.Policy, r.Rounds, r.Calls))
	for i, segments := range settings {
		c.Box(12+170*float64(i), 55, 10, 10, colours[segments])
		c.Text(27+170*float64(i), 64, "", segments+" segments")
	}
	y := plotHeader
	for _, workload := range workloads {
		y = r.plotRow(&c, y, rows[workload])
	}
	width := labelWidth + float64(len(panels))*(panelWidth+panelGap)
	return c.Document(width, y)
}

// plotRow draws one workload, and gives the height at which it ends.
func (r Result) plotRow(c *svg.Canvas, y float64, scenarios []Scenario) float64 {
	top, line := y+rowHeader, barHeight*float64(len(scenarios))+linePadding
	height := line * float64(len(scenarios[0].Policies))
	c.Text(12, y+20, `font-size="14" font-weight="bold"`, scenarios[0].Workload)
	for i, f := range scenarios[0].Policies {
		attributes := `text-anchor="end"`
		if f.Policy == r.Recommendation.Policy {
			attributes += ` font-weight="bold"`
		}
		c.Text(labelWidth-8, top+line*(float64(i)+0.5)+4, attributes, f.Policy.String())
	}
	for n, p := range panels {
		left := labelWidth + float64(n)*(panelWidth+panelGap)
		step, steps := p.axis(scenarios)
		at := func(value float64) float64 { return panelWidth * min(value/(step*steps), 1) }
		c.Text(left, top-7, `fill="#555"`, p.title)
		for i := 0.0; i <= steps; i++ {
			c.Box(left+at(i*step), top, 1, height, "#ddd")
			c.Text(left+at(i*step), top+height+14, `text-anchor="middle" font-size="11" fill="#555"`, fmt.Sprintf("%.6g", i*step))
		}
		for j, s := range scenarios {
			for i, f := range s.Policies {
				value, low, high := p.figure(f)
				y := top + line*float64(i) + linePadding/2 + barHeight*float64(j)
				c.Box(left, y, at(value), barHeight-1, colours[s.Segments])
				c.Box(left+at(low), y+barHeight/2-1, at(high)-at(low), 1, "#222")
				if high > step*steps {
					c.Text(left+panelWidth+3, y+barHeight-1, `font-size="9"`, fmt.Sprintf("%.4g", math.Round(high*10)/10))
				} else {
					c.Box(left+at(high), y+1, 1, barHeight-3, "#222")
				}
			}
		}
	}
	return top + height + rowFooter
}

// axis gives a round step, and how many of them cover the bars. One wild round may run off the end.
func (p panel) axis(scenarios []Scenario) (step, steps float64) {
	var longest, furthest float64
	for _, s := range scenarios {
		for _, f := range s.Policies {
			value, _, high := p.figure(f)
			longest, furthest = max(longest, value), max(furthest, high)
		}
	}
	return svg.Axis(min(furthest, 2*longest))
}

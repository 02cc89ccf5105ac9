package emptycache

import (
	"fmt"
	"html"
	"math"
	"path/filepath"
	"slices"
	"strings"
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

type canvas struct{ strings.Builder }

func (c *canvas) text(x, y float64, attributes, text string) {
	fmt.Fprintf(c, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, html.EscapeString(strings.ToValidUTF8(text, "?")))
}

func (c *canvas) box(x, y, width, height float64, colour string) {
	fmt.Fprintf(c, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n", x, y, width, height, colour)
}

// Plot draws the result as SVG.
func (r Result) Plot() []byte {
	var (
		c         canvas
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
	c.text(12, 24, `font-size="16" font-weight="bold"`, fmt.Sprintf("When to empty the cache: %s on %s", filepath.Base(r.Model), r.Product))
	c.text(12, 44, `fill="#555"`, fmt.Sprintf("Recommended: %v. Bars are medians of %d rounds of %d calls; a latency's whisker spans the rounds. Shorter is better.",
		r.Recommendation.Policy, r.Rounds, r.Calls))
	for i, segments := range settings {
		c.box(12+170*float64(i), 55, 10, 10, colours[segments])
		c.text(27+170*float64(i), 64, "", segments+" segments")
	}
	y := plotHeader
	for _, workload := range workloads {
		y = r.plotRow(&c, y, rows[workload])
	}
	width := labelWidth + float64(len(panels))*(panelWidth+panelGap)
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0f %.0f" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, y, width, y, c.String())
}

// plotRow draws one workload, and gives the height at which it ends.
func (r Result) plotRow(c *canvas, y float64, scenarios []Scenario) float64 {
	top, line := y+rowHeader, barHeight*float64(len(scenarios))+linePadding
	height := line * float64(len(scenarios[0].Policies))
	c.text(12, y+20, `font-size="14" font-weight="bold"`, scenarios[0].Workload)
	for i, f := range scenarios[0].Policies {
		attributes := `text-anchor="end"`
		if f.Policy == r.Recommendation.Policy {
			attributes += ` font-weight="bold"`
		}
		c.text(labelWidth-8, top+line*(float64(i)+0.5)+4, attributes, f.Policy.String())
	}
	for n, p := range panels {
		left := labelWidth + float64(n)*(panelWidth+panelGap)
		step, steps := p.axis(scenarios)
		at := func(value float64) float64 { return panelWidth * min(value/(step*steps), 1) }
		c.text(left, top-7, `fill="#555"`, p.title)
		for i := 0.0; i <= steps; i++ {
			c.box(left+at(i*step), top, 1, height, "#ddd")
			c.text(left+at(i*step), top+height+14, `text-anchor="middle" font-size="11" fill="#555"`, fmt.Sprintf("%.6g", i*step))
		}
		for j, s := range scenarios {
			for i, f := range s.Policies {
				value, low, high := p.figure(f)
				y := top + line*float64(i) + linePadding/2 + barHeight*float64(j)
				c.box(left, y, at(value), barHeight-1, colours[s.Segments])
				c.box(left+at(low), y+barHeight/2-1, at(high)-at(low), 1, "#222")
				if high > step*steps {
					c.text(left+panelWidth+3, y+barHeight-1, `font-size="9"`, fmt.Sprintf("%.4g", math.Round(high*10)/10))
				} else {
					c.box(left+at(high), y+1, 1, barHeight-3, "#222")
				}
			}
		}
	}
	return top + height + rowFooter
}

// axis gives a round step, and how many of them cover the bars. One wild round may run off the end.
func (p panel) axis(scenarios []Scenario) (step, steps float64) {
	const mostSteps = 6
	longest, furthest := 1e-3, 1e-3
	for _, s := range scenarios {
		for _, f := range s.Policies {
			value, _, high := p.figure(f)
			longest, furthest = max(longest, value), max(furthest, high)
		}
	}
	span := min(furthest, 2*longest)
	unit := math.Pow(10, math.Floor(math.Log10(span/mostSteps)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step = unit * factor; span/step <= mostSteps {
			break
		}
	}
	return step, math.Ceil(span / step)
}

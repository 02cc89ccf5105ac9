// Package svg draws the commands' plots. Sizes are in pixels, and text stays text.
package svg

import (
	"fmt"
	"html"
	"math"
	"strings"
)

// A Canvas collects shapes. The zero value is empty.
type Canvas struct{ shapes strings.Builder }

// Text writes text. Attributes are SVG, and must not come from users.
func (c *Canvas) Text(x, y float64, attributes, text string) {
	printable := strings.Map(func(r rune) rune {
		if r < ' ' { // XML has no form for these
			return '?'
		}
		return r
	}, text)
	fmt.Fprintf(&c.shapes, "<text x=\"%.1f\" y=\"%.1f\" %s>%s</text>\n", x, y, attributes, html.EscapeString(printable))
}

// Box fills a rectangle.
func (c *Canvas) Box(x, y, width, height float64, colour string) {
	fmt.Fprintf(&c.shapes, "<rect x=\"%.1f\" y=\"%.1f\" width=\"%.1f\" height=\"%.1f\" fill=\"%s\"/>\n", x, y, width, height, colour)
}

// Curve joins points, and marks each.
func (c *Canvas) Curve(points [][2]float64, colour string) {
	var path strings.Builder
	for _, p := range points {
		fmt.Fprintf(&path, "%.1f,%.1f ", p[0], p[1])
		c.Box(p[0]-2, p[1]-2, 4, 4, colour)
	}
	fmt.Fprintf(&c.shapes, "<polyline points=\"%s\" fill=\"none\" stroke=\"%s\" stroke-width=\"2\"/>\n", path.String(), colour)
}

// Document gives the file.
func (c *Canvas) Document(width, height float64) []byte {
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" height="%.0f" viewBox="0 0 %.0f %.0f" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s</svg>
`, width, height, width, height, c.shapes.String())
}

// Axis gives a round step, and how many of them cover a span.
func Axis(span float64) (step, steps float64) {
	const mostSteps = 6
	span = max(span, 1e-3)
	unit := math.Pow(10, math.Floor(math.Log10(span/mostSteps)))
	for _, factor := range []float64{1, 2, 5, 10} {
		if step = unit * factor; span/step <= mostSteps {
			break
		}
	}
	return step, math.Ceil(span / step)
}

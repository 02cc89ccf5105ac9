package main

import (
	"fmt"

	"github.com/torchmem/torchmem/internal/svg"
	"github.com/torchmem/torchmem/manager/policy"
)

// plot draws a panel for each figure, with the budget along it and a curve for each policy.
func (s simulation) plot(log string) []byte {
	const margin, width, top, height, gib = 50.0, 260.0, 92.0, 220.0, 1 << 30
	colours := []string{"#3b7dd8", "#e8923a"}
	panels := []struct {
		title  string
		figure func(simulatedRun) float64
	}{
		{"requests that stall, %", func(r simulatedRun) float64 { return r.Stalls }},
		{"stall a request, ms", func(r simulatedRun) float64 { return r.Stall }},
		{"moved a request, MiB", func(r simulatedRun) float64 { return r.Moved }},
	}
	var c svg.Canvas
	c.Text(12, 24, `font-size="16" font-weight="bold"`, fmt.Sprintf("%s: %d requests for %d models", log, s.Requests, s.Models))
	for i, name := range policy.Names() {
		c.Box(12+80*float64(i), 40, 10, 10, colours[i])
		c.Text(27+80*float64(i), 49, "", name)
	}
	xStep, xSteps := svg.Axis(float64(s.Runs[len(s.Runs)-1].Budget) / gib)
	for n, panel := range panels {
		left, highest := margin+float64(n)*(width+margin), 0.0
		for _, r := range s.Runs {
			highest = max(highest, panel.figure(r))
		}
		yStep, ySteps := svg.Axis(highest)
		x := func(value float64) float64 { return left + width*value/(xStep*xSteps) }
		y := func(value float64) float64 { return top + height*(1-value/(yStep*ySteps)) }
		c.Text(left, top-12, `fill="#555"`, panel.title)
		c.Text(left+width/2, top+height+34, `text-anchor="middle" fill="#555"`, "room for weights, GiB")
		for i := 0.0; i <= xSteps; i++ {
			c.Text(x(i*xStep), top+height+16, `text-anchor="middle" font-size="11" fill="#555"`, fmt.Sprintf("%.6g", i*xStep))
		}
		for i := 0.0; i <= ySteps; i++ {
			c.Box(left, y(i*yStep), width, 1, "#ddd")
			c.Text(left-6, y(i*yStep)+4, `text-anchor="end" font-size="11" fill="#555"`, fmt.Sprintf("%.6g", i*yStep))
		}
		for i, name := range policy.Names() {
			var points [][2]float64
			for _, r := range s.Runs {
				if r.Policy == name {
					points = append(points, [2]float64{x(float64(r.Budget) / gib), y(panel.figure(r))})
				}
			}
			c.Curve(points, colours[i])
		}
	}
	return c.Document(float64(len(panels))*(width+margin)+margin/2, top+height+46)
}

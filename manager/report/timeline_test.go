package report

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheTimelineIsBoundedAndKeepsItsPeak(t *testing.T) {
	for stages, events := range map[int]int{10: 5000, 2000: 9} {
		var line timeline
		event := 0
		for stage := range stages {
			for range events {
				level := int64(event % 100)
				if event++; event == 12345 {
					level = 1000
				}
				line.add(level, event, func() Point { return Point{Event: event, Stage: stage, Live: Account{Activations: level}} })
			}
			line.endStage(Point{Event: event, Stage: stage})
		}
		require.LessOrEqual(t, len(line.points), MaxPoints)
		require.True(t, slices.IsSortedFunc(line.points, func(a, b Point) int { return a.Event - b.Event }))
		require.True(t, slices.ContainsFunc(line.points, func(p Point) bool { return p.Live[Activations] == 1000 }))
	}
}

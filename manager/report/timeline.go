package report

// A timeline keeps a bounded number of points. Each stage thins its own, so that a long one does not blur the others.
type timeline struct {
	points []Point
	ended  int   // the points of stages that have ended
	shift  int   // each point of this stage is the highest of 1<<shift events
	level  int64 // that of the latest point
}

const maxStagePoints = MaxPoints / 4

func (t *timeline) add(level int64, event int, point func() Point) {
	if last := len(t.points) - 1; last >= t.ended && t.points[last].Event>>t.shift == event>>t.shift {
		if level > t.level {
			t.points[last], t.level = point(), level
		}
		return
	}
	if len(t.points)-t.ended >= maxStagePoints {
		t.points = append(t.points[:t.ended], halve(t.points[t.ended:], false)...)
		t.shift++
	}
	t.points, t.level = append(t.points, point()), level
}

func (t *timeline) endStage(end Point) {
	t.points = append(t.points, end)
	for len(t.points) > MaxPoints {
		t.points = halve(t.points, end.Stage < maxStagePoints)
	}
	t.ended, t.shift = len(t.points), 0
}

// halve keeps the higher of each two points and, if asked, the last of each stage.
func halve(points []Point, keepEnds bool) (kept []Point) {
	isEnd := func(i int) bool { return i == len(points)-1 || keepEnds && points[i].Stage != points[i+1].Stage }
	for i := 0; i < len(points); i++ {
		higher := points[i]
		if !isEnd(i) && !isEnd(i+1) {
			if i++; points[i].Live.Total() > higher.Live.Total() {
				higher = points[i]
			}
		}
		kept = append(kept, higher)
	}
	return kept
}

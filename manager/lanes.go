package manager

import (
	"container/list"
	"context"
	"slices"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// A lane is a torchbind.Lane and its number.
type lane struct {
	*torchbind.Lane
	index int
}

var sharers = func(index int) int { return 1 }

// takeLane gives the ticket a lane. m.mu is held, except while waiting.
func (m *Manager) takeLane(ctx context.Context, t *ticket) error {
	if at := m.bestLane(t); at >= 0 {
		t.lane = m.idleLanes[at]
		m.idleLanes = slices.Delete(m.idleLanes, at, at+1)
	} else if err := m.await(ctx, &m.laneLine, t); err != nil {
		return err
	}
	m.stopWaiting(t)
	m.running++
	t.boarded = time.Now()
	return m.lost
}

// bestLane picks among the idle lanes the one that is furthest along with the ticket's signature, and then the one with
// the lowest number, whose cached blocks are then reused. It gives -1 if none will do.
func (m *Manager) bestLane(t *ticket) int {
	s, best, bestScore := t.shape(), -1, -1
	for at, l := range m.idleLanes {
		score := maxLanes - l.index
		if s != nil && s.graphs[l.index] != nil {
			score += 2 * maxLanes
		} else if s != nil && s.runs[l.index] > 0 {
			score += maxLanes
		}
		if t.accepts(l) && score > bestScore {
			best, bestScore = at, score
		}
	}
	return best
}

func (t *ticket) accepts(l *lane) bool { return !t.rehearsal || t.onLane == l.index }

// giveLane hands a lane to the first waiting call, but not to one whose weights are still arriving if another's are there.
func (m *Manager) giveLane(l *lane) {
	var chosen *list.Element
	for place := m.laneLine.Front(); place != nil; place = place.Next() {
		t := ticketAt(place)
		if !t.accepts(l) {
			continue
		}
		if chosen == nil || m.link.holder == ticketAt(chosen) && m.link.watched {
			chosen = place
		} else {
			break
		}
	}
	if chosen == nil {
		m.idleLanes = append(m.idleLanes, l)
		return
	}
	m.laneLine.answer(chosen, nil).lane = l
}

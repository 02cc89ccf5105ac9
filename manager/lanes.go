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

// takeLane gives the ticket a lane. m.mu is held, except while waiting.
func (m *Manager) takeLane(ctx context.Context, t *ticket) error {
	if at := m.bestLane(t); at >= 0 {
		t.lane = m.idleLanes[at]
		m.idleLanes = slices.Delete(m.idleLanes, at, at+1)
	} else {
		if m.link.holder == t {
			m.watchLink() // so that giveLane knows when its weights have arrived
		}
		if err := m.await(ctx, &m.laneLine, t); err != nil {
			return err
		}
	}
	m.stopWaiting(t)
	m.running++
	t.boarded, t.sharers = time.Now(), m.sharers(t.lane)
	return m.lost
}

// sharers is how many calls a call on this lane should expect to share the device with, itself included. A GPU's graphs
// are planned once, so there it goes by the lane: a call that is alone has the first, and the later ones are used only
// in a crowd.
func (m *Manager) sharers(l *lane) int {
	switch {
	case m.config.DisableSharing:
		return 1
	case !m.device.IsCUDA():
		return min(m.ledger.Calls(), m.config.Lanes)
	case l.index < 2:
		return l.index + 1
	}
	return min(m.config.Lanes, maxDefaultLanes)
}

// bestLane picks among the idle lanes the one that is furthest along with the ticket's signature, and then the one with
// the lowest number, whose cached blocks are then reused. A call that is alone gets the first. It gives -1 if none will do.
func (m *Manager) bestLane(t *ticket) int {
	s, best, bestScore := t.shape(), -1, -1
	if m.running == 0 {
		s = nil
	}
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
		if chosen == nil || m.link.holder == ticketAt(chosen) {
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

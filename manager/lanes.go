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
	t.boarded, t.seat = time.Now(), m.seatFor(t)
	t.sharers = m.sharers(t.seat)
	return m.lost
}

// A seat is a place for one signature's plans and graph. Each lane is one. Where calls share a GPU, the first lane has a
// second seat, the last, in which a call that is alone runs just as libtorch would run it.
func (m *Manager) seats() int {
	if m.device.IsCUDA() && m.config.Lanes > 1 && !m.config.DisableSharing {
		return m.config.Lanes + 1
	}
	return m.config.Lanes
}

// alone means that the call that asks is the only one.
func (m *Manager) alone() bool { return m.running+m.waiting-m.fetching == 1 }

func (m *Manager) seatFor(t *ticket) int {
	switch {
	case t.rehearsal:
		return t.inSeat
	case t.lane.index == 0 && m.alone() && m.seats() > m.config.Lanes:
		return m.config.Lanes
	}
	return t.lane.index
}

// sharers is how many calls a call in this seat should expect to share the device with, itself included. A GPU's graphs
// are planned once, so there it goes by the seat: the later lanes are used only in a crowd.
func (m *Manager) sharers(seat int) int {
	switch {
	case m.config.DisableSharing || seat == m.config.Lanes:
		return 1
	case !m.device.IsCUDA():
		return min(m.ledger.Calls(), m.config.Lanes)
	case seat < 2:
		return min(m.config.Lanes, 2)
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
		if m.suits(l, t) && score > bestScore {
			best, bestScore = at, score
		}
	}
	return best
}

func (m *Manager) suits(l *lane, t *ticket) bool {
	return !t.rehearsal || t.inSeat%m.config.Lanes == l.index
}

// giveLane hands a lane to the first waiting call, but not to one whose weights are still arriving if another's are there.
func (m *Manager) giveLane(l *lane) {
	var chosen *list.Element
	for place := m.laneLine.Front(); place != nil; place = place.Next() {
		t := ticketAt(place)
		if !m.suits(l, t) {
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

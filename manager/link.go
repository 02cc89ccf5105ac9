package manager

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// Note [The link]. Copies to a GPU run one after another, so admitting a second miss while the first is being copied
// would only evict its victims early. A miss therefore waits, holding nothing, until the link is about to fall idle.
//
// The link then goes to the model that serves the most calls for each byte. That keeps clients busy with small models
// while calls for a large one gather and share one swap-in. A call that has waited out its patience goes first.

// A link is the turn to copy weights from pinned memory. Manager.mu guards it.
type link struct {
	line
	holder  *ticket
	copying bool // the holder's copies are queued
	watched bool // a goroutine is waiting for their end

	typical time.Duration // a call's latency
}

// linkLead is how much of a copy is left when the next miss starts to make room. It lasts about as long as that takes.
const linkLead = 64 << 20

// The default patience keeps the slowest calls in proportion to the typical one. An overdue call still waits for the
// swap-in under way, and then for its own. The limits are one and four of the longest swap-ins.
const (
	slowestOverTypical, afterPatience = 7, 35 * time.Millisecond
	minLinkPatience, maxLinkPatience  = gpuPatience, 4 * gpuPatience
)

// noteLatency adds a call to a moving average of about the last hundred. A cold load counts no more than a slow call.
func (l *link) noteLatency(latency time.Duration) {
	l.typical += (min(latency, 2*maxLinkPatience) - l.typical) / 128
}

func (l *link) patience() time.Duration {
	return min(max(slowestOverTypical*l.typical-afterPatience, minLinkPatience), maxLinkPatience)
}

// brings means that the entry's weights are on their way, or are the next to be.
func (l *link) brings(e *entry) bool { return l.holder != nil && l.holder.entry == e }

// needsLink means that a call would have to copy weights from pinned memory.
func (e *entry) needsLink() bool { return e.cached && !e.resident && e.users == 0 }

// takeLink returns when the ticket holds the link or has no need of it. Calls that join a swap-in wait here for its end
// too, so that they take no lane meanwhile. m.mu is held, except while waiting.
func (m *Manager) takeLink(ctx context.Context, t *ticket) error {
	l := &m.link
	if m.config.DisableOvertaking || !t.entry.needsLink() && !l.brings(t.entry) {
		return nil
	}
	if l.holder == nil {
		l.holder = t
		return nil
	}
	if !t.retry {
		t.overdue = time.Now().Add(cmp.Or(m.config.Patience, l.patience()))
	}
	m.watchLink()
	if err := m.await(ctx, &l.line, t); !errors.Is(err, errOvertook) {
		return err
	}
	return nil
}

// copiesQueued follows the arrival of the ticket's model.
func (m *Manager) copiesQueued(t *ticket) {
	if m.link.holder == t {
		if m.link.copying = true; m.link.Len() > 0 {
			m.watchLink()
		}
	}
}

// watchLink passes the link on when its copies near their end. If nobody is waiting, the end of the call does that.
func (m *Manager) watchLink() {
	if !m.link.copying || m.link.watched {
		return
	}
	m.link.watched = true
	t := m.link.holder
	go func() {
		_ = t.model.WaitUntil(linkLead) // the call meets any error too
		m.mu.Lock()
		defer m.mu.Unlock()
		m.passLink(t)
	}()
}

// passLink ends the ticket's turn, if it has one.
func (m *Manager) passLink(t *ticket) {
	l := &m.link
	if l.holder != t {
		return
	}
	l.holder, l.copying, l.watched = nil, false, false
	for place := l.Front(); place != nil; {
		next := place.Next()
		if !ticketAt(place).entry.needsLink() {
			l.answer(place, errOvertook)
		}
		place = next
	}
	best := l.Front()
	if best == nil {
		return
	}
	if time.Now().Before(ticketAt(best).overdue) {
		for place := best.Next(); place != nil; place = place.Next() {
			if ticketAt(place).entry.bytesPerCall() < ticketAt(best).entry.bytesPerCall() {
				best = place
			}
		}
	}
	l.holder = l.answer(best, nil)
}

// bytesPerCall is what a swap-in would move for each waiting call.
func (e *entry) bytesPerCall() int64 {
	return e.missing() / int64(max(e.waiting, 1))
}

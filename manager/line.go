package manager

import (
	"container/list"
	"context"
	"fmt"
)

// Note [Lines]. Only a few calls of one model are let in at a time, to be admitted and to wait for a lane. The others
// stand in the model's own line, and hold no memory. So a call waits for a few calls of each busy model, not for all of
// a flood, and a flooded model can be evicted after those few.

// A line is one model's calls that have not been let in. Manager.mu guards it.
type line struct {
	list.List     // of *waiter
	inside    int // calls that have
}

type waiter struct {
	ticket   *ticket
	answered chan struct{}
	err      error
}

// join gives the ticket a place among the waiting calls. If there is none, the longest line's last call gives up its
// own, so that a flood shuts no other model out. m.mu is held.
func (m *Manager) join(t *ticket) error {
	e := t.entry
	if !t.accepted && m.waiting >= m.config.MaxQueue {
		err, longest := fmt.Errorf("%w: the limit is %d", ErrQueueFull, m.config.MaxQueue), e
		for other := range m.lined {
			if other.line.Len() > longest.line.Len() {
				longest = other
			}
		}
		if longest.line.Len() <= e.line.Len()+1 {
			return err
		}
		m.stopWaiting(m.answer(longest, longest.line.Back(), err))
	}
	if !t.accepted {
		m.tick++
		e.demand.Add(m.tick)
		t.hit = e.resident
	}
	m.waiting++
	e.waiting++
	e.refs++
	t.retry, t.accepted, t.queued, t.waits = t.accepted, true, true, true
	return nil
}

func (m *Manager) stopWaiting(t *ticket) {
	if t.waits {
		t.waits = false
		m.waiting--
		t.entry.waiting--
	}
}

// standInLine returns when the ticket has been let in. m.mu is held, except while waiting.
func (m *Manager) standInLine(ctx context.Context, t *ticket) error {
	e := t.entry
	if e.line.inside <= m.config.Lanes { // one more than can run, so that no lane waits for an admission
		e.line.inside++
		t.inside = true
		return nil
	}
	w := &waiter{ticket: t, answered: make(chan struct{})}
	place := e.line.PushBack(w)
	if t.retry {
		e.line.MoveToFront(place)
	}
	m.lined[e] = struct{}{}
	m.unlocked(func() {
		select {
		case <-w.answered:
		case <-ctx.Done():
		}
	})
	if !t.inside && w.err == nil {
		m.answer(e, place, ctx.Err())
	}
	return w.err
}

// letNextIn passes on the place of a call that has ended. m.mu is held.
func (m *Manager) letNextIn(e *entry) {
	if e.line.Len() == 0 {
		e.line.inside--
		return
	}
	m.answer(e, e.line.Front(), nil)
}

// answer takes a call out of its line, and lets it in unless err is set.
func (m *Manager) answer(e *entry, place *list.Element, err error) *ticket {
	w := e.line.Remove(place).(*waiter)
	if e.line.Len() == 0 {
		delete(m.lined, e)
	}
	w.err, w.ticket.inside = err, err == nil
	close(w.answered)
	return w.ticket
}

package manager

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/manager/internal/eviction"
)

// Note [Queues]. A call waits in its model's line, for the link if it needs a copy (see Note [The link]), in the queue for
// admission, and for a lane.
//
// Only a few calls of one model are let in from its line at a time, and the others hold no memory. So a call waits for a
// few calls of each busy model, not for all of a flood, and a flooded model can be evicted after those few.
//
// The queue is in order of arrival, and only its head makes room, so a large model cannot starve. For a while the head
// lets calls go first that need no weights moved: they would otherwise wait for it, and then often for their own model
// to come back.

// A line is calls waiting in order for one of a few places. Manager.mu guards it.
type line struct {
	list.List     // of *waiter
	inside    int // places taken
}

type waiter struct {
	ticket   *ticket // nil for work that is no call
	answered chan struct{}
	left     bool
	err      error
}

func ticketAt(place *list.Element) *ticket { return place.Value.(*waiter).ticket }

// take returns when the caller has a place, or has been sent away with an error. m.mu is held, except while waiting.
func (m *Manager) take(ctx context.Context, l *line, places int, t *ticket) error {
	if l.inside < places {
		l.inside++
		return nil
	}
	return m.await(ctx, l, t)
}

// await stands in a line until it is answered. m.mu is held, except while waiting.
func (m *Manager) await(ctx context.Context, l *line, t *ticket) error {
	w := &waiter{ticket: t, answered: make(chan struct{})}
	place := l.PushBack(w)
	if t != nil && t.retry && l != &m.queue && !t.rehearsal {
		l.MoveToFront(place)
	}
	m.unlocked(func() {
		select {
		case <-w.answered:
		case <-ctx.Done():
		}
	})
	if !w.left {
		l.answer(place, ctx.Err())
	}
	return w.err
}

// give passes a place on.
func (l *line) give() {
	if l.Len() == 0 {
		l.inside--
		return
	}
	l.answer(l.Front(), nil)
}

func (l *line) answer(place *list.Element, err error) *ticket {
	w := l.Remove(place).(*waiter)
	w.left, w.err = true, err
	close(w.answered)
	return w.ticket
}

// join gives the ticket a place among the waiting calls. If there is none, the longest line's last call gives up its
// own, so that a flood shuts no other model out. m.mu is held.
func (m *Manager) join(t *ticket) error {
	e := t.entry
	if !t.accepted && m.waiting >= m.config.MaxQueue {
		err, longest := fmt.Errorf("%w: the limit is %d", ErrQueueFull, m.config.MaxQueue), e
		for other := range m.awaited {
			if other.line.Len() > longest.line.Len() {
				longest = other
			}
		}
		if longest.line.Len() <= e.line.Len()+1 || ticketAt(longest.line.Back()).retry {
			return err
		}
		m.stopWaiting(longest.line.answer(longest.line.Back(), fmt.Errorf("%w, and this model had the most calls waiting", err)))
	}
	if !t.accepted {
		m.tick++
		e.demand.Add(m.tick)
		t.hit = e.resident
	}
	if m.waiting++; t.arguments == nil {
		m.fetching++
	}
	e.waiting++
	m.awaited[e] = struct{}{}
	e.refs++
	t.retry, t.accepted, t.queued, t.waits = t.accepted, true, true, true
	return nil
}

func (m *Manager) stopWaiting(t *ticket) {
	if t.waits {
		t.waits = false
		if m.waiting--; t.arguments == nil {
			m.fetching--
		}
		if t.entry.waiting--; t.entry.waiting == 0 {
			delete(m.awaited, t.entry)
		}
	}
}

// standInLine returns when the ticket has been let in. m.mu is held, except while waiting.
func (m *Manager) standInLine(ctx context.Context, t *ticket) error {
	err := m.take(ctx, &t.entry.line, m.config.Lanes+1, t) // one more than can run, so that no lane waits for an admission
	t.inside = err == nil
	return err
}

// errOvertook sends a ticket out of a line that it has no more need to stand in.
var errOvertook = errors.New("admitted out of turn")

// atHead runs work as the head of the queue, unless the ticket, which may be nil, overtakes. m.mu is held, except while
// waiting.
func (m *Manager) atHead(ctx context.Context, t *ticket, work func() error) error {
	if t != nil && m.overtake(t) {
		return nil
	}
	if err := m.take(ctx, &m.queue, 1, t); errors.Is(err, errOvertook) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() {
		m.stopYielding()
		m.queue.give()
	}()
	return work()
}

// yield lets the queue's calls that need no weights moved go before its head, and new ones too for a while.
func (m *Manager) yield(patience time.Duration) {
	m.yielding = time.Now().Add(patience)
	for place := m.queue.Front(); place != nil; {
		next, t := place.Next(), ticketAt(place)
		if t == nil {
			return // a feed, a change of budget, or Close
		}
		if m.overtake(t) {
			m.queue.answer(place, errOvertook)
		}
		place = next
	}
}

const (
	// gpuPatience is about the longest swap-in on a GPU, so it at most doubles a call's wait.
	gpuPatience = 25 * time.Millisecond
	// cpuPatience is a multiple of the time to read the weights. Under a backlog, it leaves most of the time to calls.
	cpuPatience = 8
)

// patience is how long a head that lacks so many bytes of weights yields.
func (m *Manager) patience(missing int64) time.Duration {
	if m.device.IsCUDA() {
		return cmp.Or(m.config.Patience, gpuPatience)
	}
	return cmp.Or(m.config.Patience, cpuPatience*eviction.FromFile.Time(missing))
}

// holdBack waits a little, and says so, if a head that is yielding should evict nothing yet. On the CPU, reading weights
// takes the cores that calls run on, so nothing is gained by starting while every lane has work.
func (m *Manager) holdBack(ctx context.Context) bool {
	if m.device.IsCUDA() || m.ledger.Calls() < m.config.Lanes || time.Now().After(m.yielding) {
		return false
	}
	ctx, cancel := context.WithDeadline(ctx, m.yielding)
	defer cancel()
	_ = m.wait(ctx)
	return true
}

func (m *Manager) stopYielding() { m.yielding = time.Time{} }

// overtake admits a call whose model is there or on its way, if it fits as things stand and the head is yielding. Any
// trouble is left for the call to meet in its turn.
func (m *Manager) overtake(t *ticket) bool {
	e := t.entry
	if m.yielding.IsZero() || !e.resident && e.users == 0 || e.leaving || m.health() != nil || time.Now().After(m.yielding) {
		return false
	}
	r, err := m.ask(t)
	if err != nil || m.clashes(t) || !m.ledger.Fits(r) {
		return false
	}
	entered, _ := m.enter(t, r)
	return entered
}

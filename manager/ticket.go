package manager

import (
	"context"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// A ticket is one attempt at a call. It records all that the attempt has taken, so that finish can give it back from
// any point, and can do so after the caller has left.
type ticket struct {
	*request

	queued   bool // holds a reference to the entry
	retry    bool // is not the call's first attempt
	waits    bool // counts as waiting
	inside   bool // has been let in from its model's line
	serial   bool // holds the entry's turn
	admitted bool // holds need, and is a user of the entry
	need     int64
	hasAll   bool // was given all that eviction can free
	utmost   bool // was given graphs' and workspaces' room too
	state    bool // has to bring state back to the GPU's allocator
	onGraph  bool // was admitted with no room to run in, because every seat has its graph
	lane     *lane
	seat     int
	sharers  int
	overdue  time.Time // when it stops letting others have the link first

	model      *torchbind.PagedModel
	replayable bool
	started    bool // libtorch has been given the call
}

func (t *ticket) allocates() bool { return t.arguments != nil && !t.onGraph }

func (m *Manager) callFor(t *ticket) torchbind.Call {
	return torchbind.Call{
		Model: t.model, Method: t.method, Arguments: t.arguments,
		Interpret: t.replayable, Sharers: t.sharers, Kernels: m.device.IsCUDA() && !m.config.DisableKernels,
	}
}

// board takes the attempt to the point where its model is resident and, unless it is a prefetch, it has a lane.
func (m *Manager) board(ctx context.Context, t *ticket) error {
	e := t.entry
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := m.join(t); err != nil {
		return err
	}
	if t.arguments != nil { // before any other wait, since join can send away only calls that are in a line
		if err := m.standInLine(ctx, t); err != nil {
			return err
		}
	}
	for e.draining > 0 {
		if err := m.wait(ctx); err != nil {
			return err
		}
	}
	if err := m.prepare(ctx, e); err != nil {
		return err
	}
	if e.model != nil && t.arguments != nil { // a mistyped name should evict nothing
		if _, err := e.info.Method(t.method); err != nil {
			return err
		}
	}
	if err := m.placeTables(ctx, e); err != nil {
		return err
	}
	if err := m.takeTurn(ctx, t); err != nil {
		return err
	}
	if err := m.takeLink(ctx, t); err != nil {
		return err
	}
	if err := m.feed(ctx, t); err != nil {
		return err
	}
	if err := m.admit(ctx, t); err != nil {
		return err
	}
	if err := m.arrive(ctx, e); err != nil {
		return err
	}
	t.model = e.model
	m.copiesQueued(t)
	if t.arguments == nil {
		return nil
	}
	if e.stateful() && !t.serial {
		return errAgain // the load has only now shown it
	}
	method, err := e.info.Method(t.method)
	if err != nil {
		return err
	}
	t.replayable = m.noReplay(e, method) == ""
	return m.takeLane(ctx, t)
}

// takeTurn serialises the calls of a model with state. It comes before admission so that they wait without holding
// memory.
func (m *Manager) takeTurn(ctx context.Context, t *ticket) (err error) {
	if !t.entry.stateful() || t.arguments == nil {
		return nil
	}
	m.unlocked(func() {
		select {
		case t.entry.turn <- struct{}{}:
			t.serial = true
		case <-ctx.Done():
			err = ctx.Err()
		}
	})
	return err
}

// finish gives back all that the ticket holds.
func (m *Manager) finish(t *ticket, err error) {
	e := t.entry
	m.mu.Lock()
	defer m.mu.Unlock()
	m.note(err)
	if t.lane != nil {
		if m.running--; t.started {
			m.note(m.observe())
		}
		m.giveLane(t.lane)
		if err == nil && !t.rehearsal {
			m.count(e, func(c *Counters) { c.Calls++ })
			m.link.noteLatency(time.Since(t.came))
		}
	}
	m.stopWaiting(t)
	if t.admitted {
		m.ledger.End(t.need)
		m.tally(t, -1)
		e.users--
		e.lastUsed = time.Now()
		m.settle(e)
	}
	m.passLink(t)
	if t.serial {
		<-e.turn
	}
	if t.inside {
		e.line.give()
	}
	if t.queued {
		m.tendCache(t)
		m.dropLocked(e)
	}
}

package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/manager/internal/admission"
)

// admit makes room for the ticket's weights and need, and enters them in the ledger. m.mu is held.
func (m *Manager) admit(ctx context.Context, t *ticket) error {
	return m.atHead(ctx, t, func() error {
		mayYield := !m.config.DisableOvertaking
		e := t.entry
		var situation admission.Situation
		for {
			if err := cmp.Or(m.health(), ctx.Err()); err != nil {
				return err
			}
			if e.leaving {
				if err := m.wait(ctx); err != nil {
					return err
				}
				continue
			}
			r, err := m.ask(t)
			if err != nil {
				return err
			}
			if m.clashes(t) {
				if err := m.wait(ctx); err != nil {
					return err
				}
				continue
			}
			if !m.ledger.Fits(r) {
				if mayYield {
					mayYield = false
					m.yield(m.patience(r.Weights))
				}
				if m.holdBack(ctx) {
					continue
				}
			}
			step, err := m.makeRoom(ctx, r, e, &situation)
			switch {
			case err != nil:
				return err
			case step == admission.Refuse:
				return m.tooLarge(e)
			case step == admission.AdmitAlone:
				t.utmost, r.Need = true, m.ledger.Room(m.ledger.Weights+r.Weights)
			case step != admission.Admit:
				continue
			}
			if entered, err := m.enter(t, r); entered || err != nil {
				return err
			}
		}
	})
}

// clashes means that the ticket must wait for admitted calls. Lanes share one cap, so a call that passes its need takes
// another's room. Any but a replay may, since a peak can depend on the data, and a call with state gets no retry.
func (m *Manager) clashes(t *ticket) bool {
	return m.config.Lanes > 1 && (t.serial && m.allocating > 0 || t.allocates() && m.serials > 0)
}

// ask says what the ticket needs as things stand.
func (m *Manager) ask(t *ticket) (admission.Request, error) {
	e := t.entry
	if m.ledger.Budget < m.budget && time.Since(m.probed) > probeEvery {
		m.probe()
	}
	floor := m.cost(e) + m.kept - e.kept // with everything else evicted
	if floor+e.footprint.State > m.ledger.Budget {
		return admission.Request{}, m.tooLarge(e)
	}
	if t.arguments != nil && floor+t.arguments.Size().Bytes > m.ledger.Budget {
		return admission.Request{}, fmt.Errorf("%w; the input takes %s", m.tooLarge(e), mebibytes(t.arguments.Size().Bytes))
	}
	r := admission.Request{Weights: m.cost(e) - e.charged}
	if r.Weights > 0 {
		if err := m.observe(); err != nil {
			return r, err
		}
	}
	// An estimate past what eviction can free is no reason to drop graphs too, until the call has failed with all of that.
	room := m.ledger.Room(floor)
	r.Need = min(max(m.need(t), t.atLeast), room)
	if t.hadAll {
		r.Need = admission.Unbounded
	}
	t.hasAll = r.Need >= room
	if t.state = !e.resident && e.footprint.State > 0; t.state {
		r.Need += e.footprint.State
	}
	return r, nil
}

// idleReplays is how many replays in a row show that the allocator's cache is no longer needed.
const idleReplays = 100

// makeRoom takes one step towards fitting the request, and says which. It never evicts keep.
func (m *Manager) makeRoom(ctx context.Context, r admission.Request, keep *entry, s *admission.Situation) (admission.Step, error) {
	if m.ledger.Fits(r) {
		return admission.Admit, nil
	}
	victim := m.deviceVictim(keep)
	*s = m.situation(*s, victim)
	var err error
	step := m.ledger.Next(r, *s)
	if step == admission.Evict && m.outranksBusy(victim, keep) {
		step = admission.Wait
	}
	if step == admission.EmptyCache || step == admission.Release {
		m.stopYielding() // a new call would take back what they free
		if m.device.IsCUDA() && m.running > 0 {
			return admission.Wait, m.wait(ctx) // both would wait for the running calls too, but deaf to ctx
		}
	}
	switch step {
	case admission.Evict:
		m.evictSome(victim, m.ledger.Shortfall(r), keep)
	case admission.EmptyCache:
		if s.Emptied = true; s.Replaying {
			m.replays = -1
		}
		err = m.emptyCache()
		s.Fragmented = m.device.IsCUDA() && m.ledger.Fragmented()
	case admission.Wait:
		s.Emptied = false
		err = m.wait(ctx)
	case admission.Release:
		s.Released = true
		m.unlocked(func() { err = m.release() })
	}
	m.note(err)
	return step, err
}

// situation brings s up to date.
func (m *Manager) situation(s admission.Situation, victim *entry) admission.Situation {
	s.Victim, s.Busy = victim != nil, m.leaving > 0 || m.anyLoading()
	s.KeepCache, s.Replaying = m.cache.keeps(), m.replays > idleReplays
	return s
}

// anyLoading means that some of the budget is held by a load, after which its model can be evicted.
func (m *Manager) anyLoading() bool {
	for e := range m.holders {
		if e.arriving != nil || e.preparing != nil {
			return true
		}
	}
	return false
}

// charge makes a change that adds to an entry's weights, and undoes it unless the budget still holds.
//
// A running call may use all that the cap allows, which can be more than its need. So new weights are safe only once
// the cap has been lowered, and the allocator is then seen to be under it.
func (m *Manager) charge(e *entry, change func(sign int)) (holds bool, err error) {
	change(1)
	m.settle(e)
	if m.cap > m.ledger.Cap() {
		if err = errors.Join(m.setCap(), m.observe()); err != nil || m.ledger.Used() > m.ledger.Budget {
			change(-1)
			m.settle(e)
			return false, err
		}
	}
	return true, nil
}

// enter charges the ticket to the ledger, and reports whether the budget still holds.
func (m *Manager) enter(t *ticket, r admission.Request) (entered bool, err error) {
	if holds, err := m.charge(t.entry, func(sign int) { t.entry.users += sign }); !holds {
		return false, err
	}
	m.ledger.Begin(r.Need)
	t.admitted, t.need = true, r.Need
	m.tally(t, 1)
	return true, nil
}

func (m *Manager) tally(t *ticket, count int) {
	if t.serial {
		m.serials += count
	}
	if t.allocates() {
		m.allocating += count
	}
}

func (m *Manager) tooLarge(e *entry) error {
	detail := ""
	if others := m.kept - e.kept; others > 0 {
		detail = fmt.Sprintf(", of which pinned models hold %s", mebibytes(others))
	}
	if m.ledger.Floor >= 1<<20 {
		detail += fmt.Sprintf("; state and workspaces hold %s", mebibytes(m.ledger.Floor))
	}
	if m.ledger.Budget < m.budget {
		detail += fmt.Sprintf("; other processes leave only %s", mebibytes(m.ledger.Budget))
	}
	return fmt.Errorf("%w: its weights take %s, it needs room to run, and the budget is %s%s",
		ErrTooLarge, mebibytes(m.cost(e)+e.footprint.State), mebibytes(m.budget), detail)
}

func mebibytes(bytes int64) string { return fmt.Sprintf("%.1f MiB", float64(bytes)/(1<<20)) }

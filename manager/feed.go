package manager

import (
	"cmp"
	"context"

	"github.com/torchmem/torchmem/manager/internal/admission"
)

// Note [Feeding]. Making all the room for a large model first would leave the link idle meanwhile, and would evict models
// that could serve calls for another 20 ms. So its room is made a stretch at a time, just ahead of the copies. By then the
// previous miss, which is often the best victim, has usually ended too.

const (
	// feedBytes takes as long to copy as making room for a whole large model does.
	feedBytes = 128 << 20
	// lastFeed is left for the call's own admission, so that the call runs while that much arrives.
	lastFeed = 384 << 20
)

// feed brings in the start of the model of the link's holder. It stops at the first obstacle, and leaves that to
// admission. m.mu is held, except while waiting and working.
func (m *Manager) feed(ctx context.Context, t *ticket) error {
	e, step := t.entry, t.entry.footprint.Step
	if m.link.holder != t || step == 0 || m.config.DisablePartialEviction {
		return nil
	}
	stretch := max(feedBytes/step, 1) * step
	if e.missing() <= stretch || m.ledger.Fits(admission.Request{Weights: e.missing()}) {
		return nil
	}
	if _, err := m.ask(t); err != nil {
		return err
	}
	for range max((e.missing()-lastFeed+stretch-1)/stretch, 1) {
		fed := false
		err := m.atHead(ctx, nil, func() (err error) {
			fed, err = m.feedStretch(ctx, e, stretch)
			return err
		})
		if err != nil || !fed || m.waiting+m.running == 1 { // with no other call, nothing is gained by delay
			return err
		}
		model := e.model
		m.unlocked(func() { _ = model.WaitUntil(linkLead) }) // the call meets any error too
	}
	return nil
}

func (m *Manager) feedStretch(ctx context.Context, e *entry, bytes int64) (fed bool, err error) {
	m.yield(m.patience(bytes))
	for r := (admission.Request{Weights: bytes}); ; {
		if err := cmp.Or(m.health(), ctx.Err()); err != nil || !e.feedable(bytes) {
			return false, err
		}
		if m.ledger.Fits(r) {
			break
		}
		victim := m.deviceVictim(e)
		if victim == nil || m.outranksBusy(victim, e) || m.ledger.Next(r, m.situation(admission.Situation{}, victim)) != admission.Evict {
			return false, nil
		}
		m.evictSome(victim, m.ledger.Shortfall(r), e)
	}
	if holds, err := m.charge(e, func(sign int) { e.remnant += int64(sign) * bytes }); !holds {
		return false, err
	}
	defer m.seize(e)()
	if m.unlocked(func() { err = e.move(func() error { return e.model.Extend(bytes) }) }); err != nil {
		e.remnant = 0
		return false, nil // the swap-in will say what is wrong
	}
	m.count(e, func(c *Counters) { c.MovedBytes += bytes })
	m.watchIdle(e, e.idleTimeout)
	return true, nil
}

func (e *entry) feedable(bytes int64) bool {
	return e.needsLink() && !e.leaving && e.draining == 0 && e.preparing == nil && e.missing() > bytes
}

package manager

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// Prefetch makes a model resident without calling it, and returns when its weights have arrived.
func (m *Manager) Prefetch(ctx context.Context, name string) error {
	e, err := m.hold(name)
	if err != nil {
		return err
	}
	defer m.drop(e)
	return named(name, m.prefetch(ctx, e))
}

// Pin makes a model resident and keeps it so, until [Manager.Unpin].
func (m *Manager) Pin(ctx context.Context, name string) error {
	e, err := m.hold(name)
	if err != nil {
		return err
	}
	defer m.drop(e)
	m.change(e, func() { e.pinning++ })
	err = m.prefetch(ctx, e)
	m.change(e, func() { e.pinning, e.pinned = e.pinning-1, e.pinned || err == nil })
	return named(name, err)
}

// Unpin lets a model be evicted again.
func (m *Manager) Unpin(name string) error {
	e, err := m.hold(name)
	if err != nil {
		return err
	}
	defer m.drop(e)
	m.change(e, func() { e.pinned = false })
	return nil
}

// change edits an entry under m.mu.
func (m *Manager) change(e *entry, edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	m.settle(e)
}

// A flight is slow work that all who need it share. It belongs to no caller, so one who leaves fails no other, and a
// load that outlasts every deadline still ends.
type flight struct {
	done chan struct{}
	err  error
}

// share waits for the flight in slot, first starting one if there is none. m.mu is held.
func (m *Manager) share(ctx context.Context, e *entry, slot **flight, users int, work func() error) (err error) {
	f := *slot
	if f == nil {
		f = &flight{done: make(chan struct{})}
		*slot = f
		e.refs++
		e.users += users
		go func() {
			err := e.move(work)
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.note(err); m.closed && errors.Is(err, context.Canceled) {
				err = ErrClosed
			}
			f.err, *slot = err, nil
			e.users -= users
			m.settle(e)
			m.trimCode()
			close(f.done)
			m.dropLocked(e)
		}()
	}
	m.unlocked(func() {
		select {
		case <-f.done:
			err = f.err
		case <-ctx.Done():
			err = ctx.Err()
		}
	})
	return err
}

func (e *entry) move(work func() error) error {
	e.moving.Lock()
	defer e.moving.Unlock()
	return work()
}

// prepare does the part of a load that takes none of the budget, so that the queue does not wait for it. m.mu is held.
func (m *Manager) prepare(ctx context.Context, e *entry) error {
	onGPU := m.device.IsCUDA()
	parse := e.model == nil && (onGPU || e.file.ParseBytes() <= smallKept)
	if e.preparing == nil && !parse && (e.resident || e.cached || e.footprint.HostCopy == 0) {
		return nil
	}
	return m.share(ctx, e, &e.preparing, 0, func() error {
		if err := m.parse(e, onGPU); err != nil {
			return err
		}
		return m.copyToHost(e)
	})
}

// parse loads the model's code. With cache, it makes the pinned copy meanwhile if there is room. e.moving is held.
func (m *Manager) parse(e *entry, cache bool) error {
	if e.model != nil {
		return nil
	}
	if err := m.parsers.Acquire(m.alive, 1); err != nil {
		return err
	}
	defer m.parsers.Release(1)
	m.mu.Lock()
	defer m.mu.Unlock()
	options := torchbind.PagingOptions{
		MovableWeights: m.config.DisablePaging, Uncompressed: m.config.DisableCompression, Poison: m.config.poison,
	}
	var (
		model    *torchbind.PagedModel
		reserved int64
		cached   bool
		err      error
	)
	if size := e.file.Footprint(m.device); cache && m.hostUsed+size <= m.hostBudget {
		options.HostCopy, reserved = true, size
	}
	m.hostUsed += reserved
	began := time.Now()
	m.unlocked(func() {
		if model, err = m.device.LoadPaged(m.alive, e.file, options); err == nil {
			cached = model.HasHostCopy()
		}
	})
	if m.hostUsed -= reserved; err != nil {
		return err
	}
	e.model, e.cached, e.info, e.footprint, e.parseTime = model, cached, model.Info(), model.Footprint(), time.Since(began)
	m.count(e, func(c *Counters) { c.Loads++ })
	m.settle(e)
	return nil
}

// copyToHost gives the model a pinned copy if the host budget has room. e.moving is held.
func (m *Manager) copyToHost(e *entry) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.cached || e.footprint.HostCopy == 0 || !m.makeHostRoom(e.footprint.HostCopy) {
		return nil
	}
	e.cached = true
	m.settle(e)
	var err error
	m.unlocked(func() { err = e.model.CopyToHost(m.alive) })
	if err == nil {
		return nil
	}
	e.cached = false
	m.settle(e)
	var raised *torchbind.Error
	if !errors.Is(err, torchbind.ErrDeviceLost) && (errors.As(err, &raised) || errors.Is(err, torchbind.ErrOutOfMemory)) {
		// The system pins less than the budget allows. Close in on what it does, and read this model from its file.
		m.hostBudget = min(m.hostBudget, m.hostUsed+e.footprint.HostCopy/2)
		m.config.Logger.Warn("torchmem: lowering the host budget", "bytes", m.hostBudget, "error", err)
		return nil
	}
	return err
}

// arrive makes an admitted model resident. m.mu is held.
func (m *Manager) arrive(ctx context.Context, e *entry) (err error) {
	if e.resident {
		return nil
	}
	if e.cached && e.preparing == nil && e.footprint.State == 0 {
		// Queueing copies takes less time than handing the work to another goroutine would add.
		m.unlocked(func() { err = e.move(func() error { return m.swapIn(e) }) })
		return err
	}
	return m.share(ctx, e, &e.arriving, 1, func() error { return m.swapIn(e) })
}

// swapIn brings the weights to the device. e.moving is held, and the entry has a user.
func (m *Manager) swapIn(e *entry) error {
	if e.resident {
		return nil
	}
	if e.model == nil {
		m.mu.Lock()
		charged := e.charged
		m.mu.Unlock()
		if err := m.parse(e, false); err != nil {
			return err
		}
		m.mu.Lock()
		grew := e.footprint.State > 0 || e.charged > charged && m.ledger.Used() > m.ledger.Budget
		m.mu.Unlock()
		if grew {
			return errAgain // it was admitted on the file's word, which says nothing of state
		}
	}
	if e.footprint.State > 0 {
		m.mu.Lock()
		err := m.setCap()
		m.mu.Unlock()
		if err != nil {
			return err
		}
	}
	err := e.model.SwapIn(m.alive)
	// State that has begun to count against the CPU's allocator would otherwise hold its room for good.
	unload := err != nil && !e.arrived && e.footprint.State > 0 && !m.device.IsCUDA()
	if unload {
		err = errors.Join(err, e.model.Close())
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	moved := max(0, e.info.WeightsBytes-e.remnant+e.blank)
	if e.hostTables {
		moved = max(0, moved-e.footprint.Tables)
	}
	e.remnant, e.blank = 0, 0 // a swap-in that fails leaves nothing behind
	if unload {
		e.model = nil
	}
	if err != nil {
		m.probe() // another process may have taken the memory, or the context may have died
		return cmp.Or(m.lost, err)
	}
	e.resident, e.arrived, e.lastUsed, e.footprint = true, true, time.Now(), e.model.Footprint()
	if e.stateful() {
		m.note(m.observe())
	}
	m.count(e, func(c *Counters) { c.SwapIns++; c.MovedBytes += moved })
	m.settle(e)
	m.watchIdle(e, e.idleTimeout)
	return nil
}

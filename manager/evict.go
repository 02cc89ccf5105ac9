package manager

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"time"

	"github.com/torchmem/torchmem/manager/policy"
)

// A Tier is the fastest place that holds a model's weights.
type Tier string

// The tiers. A manager of the CPU has no TierHost.
const (
	TierDevice Tier = "device"
	TierHost   Tier = "host" // pinned memory
	TierFile   Tier = "file"

	// tierUnloaded is TierFile with the code and the state gone too.
	tierUnloaded Tier = "unloaded"
)

// A Cause says why a model was evicted.
type Cause string

// The causes.
const (
	CausePressure     Cause = "pressure"      // a call needed the device's memory
	CauseHostPressure Cause = "host_pressure" // another model needed the pinned memory
	CauseIdle         Cause = "idle"          // its idle timeout passed
	CauseRequested    Cause = "requested"     // Evict or EvictTo
	CauseBudget       Cause = "budget"        // SetBudget
	CauseWarmUp       Cause = "warm_up"       // to reset the state that examples wrote
	CauseReplaced     Cause = "replaced"      // by a new version
	CauseUnregistered Cause = "unregistered"
	CauseClosed       Cause = "closed"
)

// An Eviction is a model's weights leaving a tier.
type Eviction struct {
	Model string `json:"model"`
	From  Tier   `json:"from"`
	To    Tier   `json:"to"` // the next tier down that has them
	Bytes int64  `json:"bytes"`
	Cause Cause  `json:"cause"`
}

// Evict waits for the calls that are using a model, ahead of new ones, and gives its device memory back to the system.
func (m *Manager) Evict(ctx context.Context, name string) error {
	return m.EvictTo(ctx, name, TierHost)
}

// EvictTo is [Manager.Evict], and with [TierFile] it frees the pinned copy too.
func (m *Manager) EvictTo(ctx context.Context, name string, tier Tier) error {
	if tier != TierHost && tier != TierFile {
		return fmt.Errorf("%w: cannot evict to the tier %q", ErrConfig, tier)
	}
	e, err := m.hold(name)
	if err != nil {
		return err
	}
	defer m.drop(e)
	m.mu.Lock()
	defer m.mu.Unlock()
	return named(name, m.evictWhenIdle(ctx, e, tier, CauseRequested))
}

func (m *Manager) evictWhenIdle(ctx context.Context, e *entry, to Tier, cause Cause) error {
	e.draining++
	defer func() {
		e.draining--
		m.signal()
	}()
	for !e.pinned && (e.users > 0 || e.leaving || e.preparing != nil) {
		if err := m.wait(ctx); err != nil {
			return err
		}
	}
	if e.pinned {
		return ErrPinned
	}
	m.evict(e, to, cause)
	return m.lost
}

// evict moves an entry that has no users down to a tier. m.mu is held, except during the work, and the memory is
// credited only afterwards, so that no other call can spend it early.
func (m *Manager) evict(e *entry, to Tier, cause Cause) {
	if e.packed() && !m.device.IsCUDA() {
		to = tierUnloaded
	}
	m.depart(e, true, to, cause)
}

// depart is evict, but it leaves the device alone unless fromDevice is set.
func (m *Manager) depart(e *entry, fromDevice bool, to Tier, cause Cause) {
	e.leaving = true
	e.refs++
	m.leaving++
	if to == tierUnloaded {
		m.dropGraphs(e)
	}
	var events []Eviction
	m.unlocked(func() {
		m.complain("evicting "+e.name, e.move(func() (err error) {
			events, err = m.lower(e, fromDevice, to, cause)
			return err
		}))
		m.reportEvictions(events)
	})
	e.leaving = false
	m.leaving--
	m.settle(e)
	m.dropLocked(e)
}

// lower does the work of depart. e.moving is held.
func (m *Manager) lower(e *entry, fromDevice bool, to Tier, cause Cause) (events []Eviction, err error) {
	if e.model == nil {
		return nil, nil
	}
	unmap, uncache := e.resident && fromDevice, e.cached && to != TierHost
	if to == tierUnloaded {
		err = e.model.Close()
	} else {
		if unmap {
			err = e.model.Evict()
		}
		if uncache {
			err = errors.Join(err, e.model.DropHostCopy())
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if unmap {
		e.resident = false
		events = append(events, Eviction{e.name, TierDevice, e.tier(), m.cost(e) + e.footprint.State, cause})
	}
	if uncache {
		e.cached = false
		events = append(events, Eviction{e.name, TierHost, TierFile, e.footprint.HostCopy, cause})
	}
	m.count(e, func(c *Counters) { c.Evictions += int64(len(events)) })
	if e.footprint = e.model.Footprint(); to == tierUnloaded {
		e.model, e.arrived = nil, false
	}
	if e.stateful() {
		err = errors.Join(err, m.observe())
	}
	return events, err
}

func (e *entry) tier() Tier {
	switch {
	case e.resident:
		return TierDevice
	case e.cached:
		return TierHost
	}
	return TierFile
}

// evictable ignores pins.
func (m *Manager) evictable(e *entry) bool {
	return e.users == 0 && !e.leaving && e.preparing == nil && (e.resident || e.charged > 0 && e.packed())
}

// choose asks the policy to pick among the entries for which frees is not negative.
func (m *Manager) choose(entries iter.Seq[*entry], frees func(*entry) int64) *entry {
	var (
		able       []*entry
		candidates []policy.Candidate
	)
	for e := range entries {
		if bytes := frees(e); bytes >= 0 && !e.stays() {
			able = append(able, e)
			candidates = append(candidates, policy.Candidate{Name: e.name, Bytes: bytes, LastUsed: e.lastUsed, Calls: e.counters.Calls})
		}
	}
	if len(able) == 0 {
		return nil
	}
	return able[min(max(m.config.Policy.Victim(candidates), 0), len(able)-1)]
}

func (m *Manager) deviceVictim(keep *entry) *entry {
	return m.choose(maps.Keys(m.holders), func(e *entry) int64 {
		if e == keep || !m.evictable(e) {
			return -1
		}
		return e.charged - e.kept + e.footprint.State
	})
}

// unwanted means that only the entry's name refers to it, so nobody holds its moving lock or is waiting for it.
func (m *Manager) unwanted(e *entry) bool { return e.refs == 1 && m.names[e.name] == e }

// makeHostRoom drops the pinned copies of models that nobody is waiting for, if that frees enough. m.mu is held.
func (m *Manager) makeHostRoom(bytes int64) bool {
	for m.hostUsed+bytes > m.hostBudget {
		var spare int64
		victim := m.choose(maps.Keys(m.entries), func(e *entry) int64 {
			if !e.cached || e.pinned || !m.unwanted(e) {
				return -1
			}
			spare += e.footprint.HostCopy
			return e.footprint.HostCopy
		})
		if m.hostUsed-spare+bytes > m.hostBudget {
			return false
		}
		m.depart(victim, false, TierFile, CauseHostPressure)
	}
	return true
}

// maxCode bounds the parsed code that is kept for models in the file tier. An operation takes about 2.5 KiB.
const maxCode = 100_000

// trimCode forgets the code of models that have fallen to the file tier, while there is too much. m.mu is held.
func (m *Manager) trimCode() {
	for m.code > maxCode {
		var spare int64
		victim := m.choose(maps.Keys(m.entries), func(e *entry) int64 {
			if e.model == nil || e.tier() != TierFile || e.hasState() || e.pinned || !m.unwanted(e) {
				return -1
			}
			spare += e.code
			return 0
		})
		if spare <= maxCode {
			return
		}
		m.evict(victim, tierUnloaded, CauseHostPressure)
	}
}

// watchIdle looks at a resident model again after a while. m.mu is held.
func (m *Manager) watchIdle(e *entry, after time.Duration) {
	if e.idleTimeout == 0 {
		return
	}
	if e.idle != nil {
		e.idle.Stop()
	}
	e.idle = time.AfterFunc(after, func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		switch left := e.idleTimeout - time.Since(e.lastUsed); {
		case !e.resident || e.refs == 0:
		case e.pinned || !m.evictable(e):
			m.watchIdle(e, max(e.idleTimeout, time.Millisecond))
		case left > 0:
			m.watchIdle(e, left)
		default:
			e.refs++ // holds Close back until we are done
			m.evict(e, TierHost, CauseIdle)
			if m.ledger.Weights == m.kept && m.waiting+m.running == 0 && !m.cache.keeps() {
				m.tidyCache()
			}
			m.dropLocked(e)
		}
	})
}

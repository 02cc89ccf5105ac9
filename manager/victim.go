package manager

import (
	"iter"
	"maps"

	"github.com/torchmem/torchmem/manager/internal/eviction"
	"github.com/torchmem/torchmem/manager/policy"
)

// evictable ignores pins.
func (m *Manager) evictable(e *entry) bool {
	return !e.busy() && (e.onDevice() || e.charged > 0 && e.packed())
}

// choose asks the policy to pick among the entries for which frees is not negative. They would leave the tier from.
func (m *Manager) choose(entries iter.Seq[*entry], from Tier, frees func(*entry) int64) *entry {
	for e := range entries {
		bytes := frees(e)
		if bytes < 0 || e.stays() {
			continue
		}
		c := policy.Candidate{
			Name: e.name, Bytes: bytes, LastUsed: e.lastUsed, Calls: e.counters.Calls,
			Share: e.demand.Share(m.tick), Return: eviction.FromFile.Time(bytes),
		}
		switch {
		case from == TierDevice && e.cached:
			c.Return = eviction.FromHost.Time(bytes)
		case from == TierFile || from == TierDevice && e.packed() && !m.device.IsCUDA():
			c.Return = e.parseTime
		}
		m.ballot.Add(e, eviction.Rank{Priority: e.priority, Awaited: e.waiting > 0}, c)
	}
	return m.ballot.Pick(m.config.Policy)
}

func (m *Manager) deviceVictim(keep *entry) *entry {
	return m.choose(maps.Keys(m.holders), TierDevice, func(e *entry) int64 {
		if e == keep || !m.evictable(e) {
			return -1
		}
		return e.charged - e.kept + e.footprint.State
	})
}

// outranksBusy means that a model of a lower priority than the victim's will be free to go when its calls have ended, and
// that waiting for it leaves no lane idle. Under a backlog every model that is wanted is in use, so the first to come free
// would otherwise go, whatever its priority.
func (m *Manager) outranksBusy(victim, keep *entry) bool {
	if m.ledger.Calls() < m.config.Lanes {
		return false
	}
	for e := range m.holders {
		if e.priority < victim.priority && e.users > 0 && e != keep && !e.stays() {
			return true
		}
	}
	return false
}

// unwanted means that only the entry's name refers to it, so nobody holds its moving lock or is waiting for it.
func (m *Manager) unwanted(e *entry) bool { return e.refs == 1 && m.names[e.name] == e }

// makeHostRoom drops the pinned copies of models that nobody is waiting for, if that frees enough. m.mu is held.
func (m *Manager) makeHostRoom(bytes int64) bool {
	for m.hostUsed+bytes > m.hostBudget {
		var spare int64
		victim := m.choose(maps.Keys(m.entries), TierHost, func(e *entry) int64 {
			if !e.cached || e.pinned || !m.unwanted(e) {
				return -1
			}
			spare += e.footprint.HostCopy
			return e.footprint.HostCopy
		})
		if m.hostUsed-spare+bytes > m.hostBudget {
			return false
		}
		m.depart(victim, departure{keep: keepAll, to: TierFile, cause: CauseHostPressure})
	}
	return true
}

const (
	// maxCode bounds the operations that are kept parsed for models in the file tier.
	maxCode = 100_000
	// operationBytes is about what each takes.
	operationBytes = 2560
)

// trimCode forgets the code of models that have fallen to the file tier, while there is too much. m.mu is held.
func (m *Manager) trimCode() {
	for m.code > maxCode {
		var spare int64
		victim := m.choose(maps.Keys(m.entries), TierFile, func(e *entry) int64 {
			if !e.forgettable() || !m.unwanted(e) {
				return -1
			}
			spare += e.code
			return e.code * operationBytes
		})
		if spare <= maxCode {
			return
		}
		m.evict(victim, tierUnloaded, CauseHostPressure)
	}
}

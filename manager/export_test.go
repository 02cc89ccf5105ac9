package manager

import (
	"fmt"
	"time"
)

// Poisoned makes any read of weights that are not there give a wrong answer.
func Poisoned(config Config) Config {
	config.poison = true
	return config
}

// HoldLoads keeps every model from being parsed, until release.
func (m *Manager) HoldLoads() (release func()) {
	_ = m.parsers.Acquire(m.alive, maxParsers)
	return func() { m.parsers.Release(maxParsers) }
}

// HoldLane takes a lane away, until release.
func (m *Manager) HoldLane() (release func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	l := m.idleLanes[0]
	m.idleLanes = m.idleLanes[1:]
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.giveLane(l)
	}
}

// LinkPatience is the default for a call that comes now.
func (m *Manager) LinkPatience() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.link.patience()
}

// Audit checks that a manager at rest has every place back, and has charged for the pages that the device holds.
func (m *Manager) Audit() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	taken := m.waiting + m.fetching + m.running + m.leaving + m.ledger.Calls() + len(m.awaited) + m.queue.inside + m.queue.Len()
	taken += m.link.Len() + m.laneLine.Len() + m.config.Lanes - len(m.idleLanes)
	if m.link.holder != nil {
		taken++
	}
	var mapped, unpaged int64
	for e := range m.entries {
		taken += e.users + e.waiting + e.line.inside + e.line.Len()
		mapped += e.mapped()
		if e.model != nil && (e.resident || e.hasState() || e.packed()) {
			unpaged += m.cost(e) - e.footprint.Device
		}
	}
	held, err := m.device.Stats()
	if err == nil && (taken != 0 || held.Paged != mapped || m.ledger.Weights != mapped+unpaged) {
		err = fmt.Errorf("%d places are taken; the device has %d bytes, the entries %d and %d more, and the ledger %d",
			taken, held.Paged, mapped, unpaged, m.ledger.Weights)
	}
	return err
}

// Package fakemanager stands for a manager in tests of those who watch one. It gives states that the test's machine
// cannot reach, such as a GPU's tiers or a thousand models.
package fakemanager

import "github.com/torchmem/torchmem/manager"

// A Manager gives a fixed snapshot. Tests send events by calling its observer's functions.
type Manager struct {
	manager.Observer
	Snapshot manager.Stats
	// AfterStats, if set, runs after each snapshot is taken.
	AfterStats func()
}

// Stats gives the snapshot.
func (m *Manager) Stats() manager.Stats {
	if m.AfterStats != nil {
		defer m.AfterStats()
	}
	return m.Snapshot
}

// Observe sets the one observer.
func (m *Manager) Observe(observer manager.Observer) (stop func()) {
	m.Observer = observer
	return func() { m.Observer = manager.Observer{} }
}

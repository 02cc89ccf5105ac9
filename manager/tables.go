package manager

import "context"

// Note [Host tables]. A model's embedding tables stay in its pinned copy, where calls read the rows that they need across
// the bus. Each call's rows are measured, and the tables move to the device when reading them there would be faster.

const (
	// freeGather is the most that a call can read across the bus without being measurably slower.
	freeGather = 1 << 20
	// heavyShare is the part of the tables past which a call's rows cost more than swapping the tables would.
	heavyShare = 2
)

// noteGathered adds a call to the average. m.mu is held.
func (e *entry) noteGathered(bytes int64) { e.gathered += (bytes - e.gathered) / 8 }

// tablesBelongOnHost has margins that keep the tables from going to and fro. m.mu is held.
func (m *Manager) tablesBelongOnHost(e *entry) bool {
	tables := e.footprint.Tables
	if m.config.DisableHostTables || tables == 0 || !e.cached {
		return false
	}
	// While memory is short, rows that slow a call a little are still cheaper than the swap-ins that the tables would cause.
	limit := int64(freeGather)
	if m.pressed || e.hostTables && m.ledger.Used()+tables > m.ledger.Budget {
		limit = tables / heavyShare
	}
	most := (m.ledger.Budget - m.kept + e.kept) / 2
	if e.hostTables {
		return e.gathered <= limit || m.cost(e)+tables > most
	}
	// Going back takes an eviction, so it waits until one has come anyway.
	return !e.resident && (e.gathered <= limit/2 || m.cost(e) > most)
}

// placeTables moves a model's tables to where they belong, once its running calls have ended. m.mu is held, except while
// waiting and working.
func (m *Manager) placeTables(ctx context.Context, e *entry) error {
	if e.hostTables == m.tablesBelongOnHost(e) {
		return nil
	}
	resume := m.drain(e)
	for e.busy() {
		if err := m.wait(ctx); err != nil {
			resume()
			return err
		}
	}
	restore := e.pinned && e.resident
	if onHost := m.tablesBelongOnHost(e); onHost != e.hostTables {
		m.depart(e, departure{to: TierHost, cause: CauseTables, placesTables: true, hostTables: onHost})
	}
	if resume(); restore { // whether or not this caller stays
		m.unlocked(func() { _ = m.prefetch(m.alive, e) })
	}
	return m.lost
}

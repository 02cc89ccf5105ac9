package manager

import (
	"fmt"
	"sync"
	"time"

	"github.com/torchmem/torchmem/manager/internal/eviction"
	"github.com/torchmem/torchmem/torchbind"
)

// An entry is one registered version of a model.
type entry struct {
	name        string
	file        *torchbind.File
	idleTimeout time.Duration
	priority    int
	gone        chan struct{} // closed when all of it has been freed
	// turn is held by the one call that may run if the model has state.
	turn chan struct{}
	// moving is held through each load, copy and eviction. It is taken before Manager.mu.
	moving sync.Mutex

	// Manager.mu guards the rest. model, resident, remnant, cached and hostTables change only while moving is held
	// too, or while it is leaving.
	model      *torchbind.PagedModel // nil until parsed
	info       torchbind.Info
	footprint  torchbind.Footprint
	arrived    bool // has been resident since it was parsed
	resident   bool
	remnant    int64  // bytes that it holds on the device without being resident, as after a partial eviction
	blank      int64  // of the remnant: pages that it took from a victim, and has not read its weights into
	cached     bool   // has a copy in pinned memory, or is about to
	hostTables bool   // calls read its tables in that copy
	leaving    bool   // an eviction has chosen it, or it is being fed, so it admits no call
	rivals     int    // other versions that are warming up or draining, for which its pin gives way
	heir       *entry // the version that replaced it
	pinning    int    // calls of Pin under way
	draining   int    // calls of Evict that are waiting, behind which new calls wait
	starved    bool   // has state, and a call has run out of memory
	pinned     bool
	farewell   Cause

	refs      int // keep it from being freed; its name is one
	users     int // keep it from being evicted
	waiting   int // calls that have no lane yet
	line      line
	preparing *flight
	arriving  *flight

	// What settle last entered in the manager's sums.
	charged, kept, hosted, code int64

	shapes    map[shapeKey]*shape
	lastShape *shape
	gathered  int64             // from tables, by a recent call on average
	refusals  map[string]string // why capturing a method failed
	lastUsed  time.Time
	demand    eviction.Demand
	parseTime time.Duration
	idle      *time.Timer
	counters  Counters
}

// smallKept is host memory that a model may keep while evicted, uncharged, as it keeps its code.
const smallKept = 1 << 20

func (e *entry) stays() bool { return (e.pinned || e.pinning > 0) && e.rivals == 0 }

func (e *entry) stateful() bool { return e.info.State != "" }

// hasState means that unloading the model could lose something.
func (e *entry) hasState() bool { return e.stateful() && e.arrived }

// packed means that much of the model can be freed only by closing it.
func (e *entry) packed() bool { return !e.hasState() && e.footprint.Kept > smallKept }

// mapped is how much of its read-only weights is on the device.
func (e *entry) mapped() int64 {
	if e.resident {
		return e.footprint.Device
	}
	return e.remnant
}

func (e *entry) missing() int64 { return e.footprint.Device - e.mapped() }

// busy means that a call, an eviction or a load has it, so that its weights cannot be moved now.
func (e *entry) busy() bool { return e.users > 0 || e.leaving || e.preparing != nil }

// takesPages means that it can be given a victim's pages now, as part of its remnant.
func (e *entry) takesPages() bool {
	return e.model != nil && !e.resident && !e.busy() && !e.packed() && e.footprint.Step > 0
}

// onDevice means that some of its weights are there.
func (e *entry) onDevice() bool { return e.resident || e.remnant > 0 }

// forgettable means that the parsed code is all that the model holds.
func (e *entry) forgettable() bool {
	return e.model != nil && !e.onDevice() && !e.cached && !e.hasState() && !e.pinned
}

// cost is what the model takes of the budget while it is resident.
func (m *Manager) cost(e *entry) int64 {
	if m.device.IsCUDA() {
		return e.footprint.Device
	}
	return e.footprint.Device + e.footprint.Kept
}

// settle brings the manager's sums in line with the entry. It follows every change to one. m.mu is held.
func (m *Manager) settle(e *entry) {
	var charged, kept, hosted, code int64
	if e.model != nil {
		if e.forgettable() {
			code = e.info.Operations
		}
		charged = e.remnant
		switch {
		case m.device.IsCUDA():
			hosted = e.footprint.Kept + e.footprint.State
		case e.hasState():
			charged, kept = e.footprint.Kept, e.footprint.Kept
		case e.packed():
			charged = e.footprint.Kept
		}
	}
	if e.cached {
		hosted += e.footprint.HostCopy
	}
	if e.resident || e.users > 0 {
		charged = m.cost(e)
	}
	if e.stays() {
		kept = charged
	}
	m.ledger.Weights += charged - e.charged
	m.kept += kept - e.kept
	m.hostUsed += hosted - e.hosted
	m.code += code - e.code
	e.charged, e.kept, e.hosted, e.code = charged, kept, hosted, code
	if e.resident || charged > 0 {
		m.holders[e] = struct{}{}
	} else {
		delete(m.holders, e)
	}
	m.signal()
}

// hold finds a model and keeps it from being freed, until drop.
func (m *Manager) hold(name string) (*entry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.health(); err != nil {
		return nil, err
	}
	e := m.names[name]
	if e == nil {
		return nil, fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	e.refs++
	return e, nil
}

// drop gives up a reference, and frees the entry if it was the last. m.mu is not held.
func (m *Manager) drop(e *entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropLocked(e)
}

func (m *Manager) dropLocked(e *entry) {
	if e.refs > 1 {
		e.refs--
		return
	}
	// An eviction under way would hold a reference, and none can start once this one has marked the entry as leaving.
	if e.idle != nil {
		e.idle.Stop()
	}
	e.pinned = false
	m.evict(e, tierUnloaded, e.farewell)
	e.refs, e.leaving = 0, true
	m.unlocked(func() { m.complain("closing "+e.file.Path(), e.file.Close()) })
	if e.heir != nil {
		e.heir.rivals--
		m.settle(e.heir)
	}
	delete(m.entries, e)
	close(e.gone)
	m.signal()
}

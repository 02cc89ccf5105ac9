package manager

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/torchmem/torchmem/manager/internal/eviction"
)

// A Tier is the fastest place that holds all of a model's weights.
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
	CauseTables       Cause = "tables"        // its embedding tables changed places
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
	Left  int64  `json:"left_bytes"` // that stay in From, because no more room was needed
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

// drain holds a model's new calls back, until resume. m.mu is held.
func (m *Manager) drain(e *entry) (resume func()) {
	e.draining++
	return func() {
		e.draining--
		m.signal()
	}
}

func (m *Manager) evictWhenIdle(ctx context.Context, e *entry, to Tier, cause Cause) error {
	defer m.drain(e)()
	for !e.pinned && e.busy() {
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
	m.depart(e, departure{to: to, cause: cause})
}

// evictSome is evict for when only so many bytes are wanted, for a model or, with nil, for a lower budget.
func (m *Manager) evictSome(e *entry, wanted int64, wanting *entry) {
	cause := CausePressure
	if wanting == nil {
		cause = CauseBudget
	}
	m.pressed = true
	// A GPU reads all of a file again, whatever has stayed.
	if e.packed() || m.config.DisablePartialEviction || m.device.IsCUDA() && !e.cached {
		m.evict(e, TierHost, cause)
		return
	}
	d := departure{keep: eviction.Keep(e.mapped(), wanted, e.footprint.Step), to: TierHost, cause: cause}
	if wanting != nil && !m.device.IsCUDA() && wanting.takesPages() {
		d.successor = wanting
		defer m.seize(wanting)()
	}
	m.depart(e, d)
}

// A departure says how far an entry goes down.
type departure struct {
	keep  int64 // bytes of its weights that stay on the device, or keepAll
	to    Tier
	cause Cause
	// successor, which is seized, takes the pages that it lacks.
	successor *entry
	// placesTables is for a change to hostTables.
	placesTables, hostTables bool
}

const keepAll = math.MaxInt64

// depart does the work of evict.
func (m *Manager) depart(e *entry, d departure) {
	if e.hostTables && d.to != TierHost { // its calls need the pinned copy
		d.keep, d.placesTables = 0, true
	}
	defer m.seize(e)()
	if d.to == tierUnloaded || d.placesTables {
		m.dropGraphs(e)
	}
	var events []Eviction
	m.unlocked(func() {
		m.complain("evicting "+e.name, e.move(func() (err error) {
			events, err = m.lower(e, d)
			return err
		}))
		m.reportEvictions(events)
	})
}

// seize keeps calls and evictions away from an entry that has no users, until release. m.mu is held for both.
func (m *Manager) seize(e *entry) (release func()) {
	e.leaving = true
	e.refs++
	m.leaving++
	return func() {
		e.leaving = false
		m.leaving--
		m.settle(e)
		m.dropLocked(e)
	}
}

// lower is the part of depart that runs with e.moving held.
func (m *Manager) lower(e *entry, d departure) (events []Eviction, err error) {
	if e.model == nil {
		return nil, nil
	}
	keep, to, cause := d.keep, d.to, d.cause
	unmap, uncache := e.onDevice() && keep != keepAll, e.cached && to != TierHost
	var given int64
	if to == tierUnloaded {
		err = e.model.Close()
	} else {
		if unmap && d.successor != nil {
			given, err = e.model.TrimFor(keep, d.successor.model)
		} else if unmap {
			err = e.model.Trim(keep)
		}
		if d.placesTables {
			err = errors.Join(err, e.model.PlaceTables(d.hostTables))
		}
		if uncache {
			err = errors.Join(err, e.model.DropHostCopy())
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if unmap {
		held := e.remnant
		if e.resident {
			held = m.cost(e) + e.footprint.State
		}
		e.resident, e.remnant, e.blank = false, keep, max(0, e.blank-(held-keep))
		events = append(events, Eviction{e.name, TierDevice, e.tier(), held - keep, keep, cause})
	}
	if next := d.successor; given > 0 {
		next.remnant, next.blank = next.remnant+given, next.blank+given
		m.settle(e) // both at once, so that the budget never seems to have those pages twice, or free
		m.settle(next)
		m.watchIdle(next, next.idleTimeout)
	}
	if d.placesTables {
		e.hostTables = d.hostTables
	}
	if uncache {
		e.cached = false
		events = append(events, Eviction{e.name, TierHost, TierFile, e.footprint.HostCopy, 0, cause})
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
		case !e.onDevice() || e.refs == 0:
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

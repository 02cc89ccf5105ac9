package manager

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/torchmem/torchmem/manager/internal/admission"
	"github.com/torchmem/torchmem/manager/internal/eviction"
	"github.com/torchmem/torchmem/torchbind"
)

// A Manager runs models on one device, within a budget.
type Manager struct {
	config     Config
	device     *torchbind.Device
	callersCap int64 // on the allocator, which Close puts back
	estimator  admission.Estimator
	// parsers bounds concurrent loads, each of which takes a core and some tens of MiB.
	parsers *semaphore.Weighted
	// alive ends at Close, and with it the loads that no caller's context governs.
	alive     context.Context
	stop      context.CancelFunc
	closeOnce sync.Once
	observers atomic.Pointer[[]*Observer]

	mu         sync.Mutex
	changed    chan struct{} // closed at the next change that a waiter may care about; nil while nobody waits
	closed     bool
	lost       error
	names      map[string]*entry
	entries    map[*entry]struct{} // these and those that are warming up or draining
	holders    map[*entry]struct{} // those that hold some of the budget
	awaited    map[*entry]struct{} // those with calls that have no lane yet
	queue      line                // for admission; see Note [Queues]
	link       link
	laneLine   line
	idleLanes  []*lane
	ledger     admission.Ledger
	ballot     eviction.Ballot[*entry]
	tick       int64     // numbers the calls
	yielding   time.Time // until when calls of resident models may overtake the head of the queue
	budget     int64     // as asked for; the ledger's is less while other processes squeeze us
	probed     time.Time // when the device's free memory was last read
	cap        int64     // on the allocator
	resting    int64     // the allocator's live bytes between calls
	pools      int64     // the allocator's bytes in graph pools
	kept       int64     // charged bytes that no eviction can free
	hostUsed   int64
	hostBudget int64 // less than asked for if pinning has failed
	code       int64 // operations of forgettable models
	waiting    int   // calls that have no lane yet
	fetching   int   // those of them that are only prefetches
	running    int   // calls that have one
	serials    int   // admitted calls of models with state
	allocating int   // admitted calls that are not sure to be replayed
	leaving    int   // evictions under way
	pressed    bool  // a model has been evicted for room
	replays    int   // in a row since libtorch last ran a call; negative once the cache has been emptied after that
	graphs     list.List
	laneGraphs [maxLanes]int
	declined   int // captures, since the pools were last dropped
	totals     Counters
	cache      cacheState
}

const maxParsers = 4

// managed holds the devices that have a Manager. The allocator's cap is one for the process, so two would fight.
var managed sync.Map

// New starts a manager. A device that is not there is an error, never a fallback.
func New(config Config) (*Manager, error) {
	if err := config.validate(); err != nil {
		return nil, err
	}
	device, err := torchbind.OpenDevice(config.Device)
	if err != nil {
		return nil, err
	}
	if config, err = config.withDefaults(device); err != nil {
		return nil, err
	}
	if _, taken := managed.LoadOrStore(device, nil); taken {
		return nil, fmt.Errorf("%s: %w", device, ErrDeviceBusy)
	}
	m := &Manager{
		config: config, device: device, callersCap: device.MemoryCap(), estimator: admission.CPU,
		parsers: semaphore.NewWeighted(maxParsers),
		names:   map[string]*entry{}, entries: map[*entry]struct{}{}, holders: map[*entry]struct{}{},
		awaited: map[*entry]struct{}{},
		ledger:  admission.Ledger{Budget: config.Budget, Lanes: config.Lanes}, budget: config.Budget, cap: torchbind.NoCap,
		hostBudget: config.HostBudget, cache: cacheState{policy: config.EmptyCache},
	}
	m.alive, m.stop = context.WithCancel(context.Background())
	if device.IsCUDA() {
		m.estimator = admission.GPU
	}
	if err := m.start(); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

func (m *Manager) start() error {
	for index := range m.config.Lanes {
		staging := m.config.stagingBytes()
		l, err := m.device.NewLane(staging)
		if err != nil && staging > 0 {
			m.config.Logger.Warn("torchmem: no staging buffer, so calls on this lane will not be replayed", "error", err)
			staging = 0
			l, err = m.device.NewLane(0)
		}
		if err != nil {
			return err
		}
		m.hostUsed += staging
		m.idleLanes = append(m.idleLanes, &lane{l, index})
	}
	return errors.Join(m.observe(), m.setCap())
}

// Close lets admitted calls finish, fails those that are waiting, and frees everything. It may be repeated.
func (m *Manager) Close() (err error) {
	m.closeOnce.Do(func() {
		m.mu.Lock()
		m.closed = true
		var dropped []*entry
		for name, e := range m.names {
			delete(m.names, name)
			e.farewell = CauseClosed
			dropped = append(dropped, e)
		}
		m.signal()
		m.mu.Unlock()
		m.stop()
		for _, e := range dropped {
			m.drop(e)
		}

		m.mu.Lock()
		for len(m.entries) > 0 {
			_ = m.wait(context.Background())
		}
		defer m.mu.Unlock()
		// A SetBudget that is under way ends at its next step, since it sees that we are closed.
		err = m.atHead(context.Background(), nil, func() (err error) {
			m.unlocked(func() {
				for _, l := range m.idleLanes {
					err = errors.Join(err, l.Close())
				}
				err = errors.Join(err, m.release(), m.device.SetMemoryCap(m.callersCap))
			})
			return err
		})
		m.hostUsed = 0
		managed.Delete(m.device)
	})
	return err
}

// Health is nil while the manager can run calls. After a fatal CUDA error it is the torchbind.ErrDeviceLost that every
// call gets, and only a new process can use the GPU.
func (m *Manager) Health() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.health()
}

func (m *Manager) health() error {
	if m.closed {
		return ErrClosed
	}
	return m.lost
}

// note remembers a fatal error. m.mu is held.
func (m *Manager) note(err error) {
	if m.lost == nil && errors.Is(err, torchbind.ErrDeviceLost) {
		m.lost = err
		m.signal()
	}
}

// complain logs an error that has no caller to go to. m.mu is not held.
func (m *Manager) complain(doing string, err error) {
	if err == nil {
		return
	}
	m.mu.Lock()
	known := m.lost != nil
	m.note(err)
	m.mu.Unlock()
	if !known {
		m.config.Logger.Error("torchmem: "+doing, "error", err)
	}
}

// signal wakes those in wait. m.mu is held.
func (m *Manager) signal() {
	if m.changed != nil {
		close(m.changed)
		m.changed = nil
	}
}

// wait lets go of m.mu until the next signal.
func (m *Manager) wait(ctx context.Context) (err error) {
	if m.changed == nil {
		m.changed = make(chan struct{})
	}
	changed := m.changed
	m.unlocked(func() {
		select {
		case <-changed:
		case <-ctx.Done():
			err = ctx.Err()
		}
	})
	return err
}

// unlocked does slow work in the middle of a section that holds m.mu.
func (m *Manager) unlocked(work func()) {
	m.mu.Unlock()
	defer m.mu.Lock()
	work()
}

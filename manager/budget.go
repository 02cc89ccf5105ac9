package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/manager/internal/admission"
)

// SetBudget changes the device budget, and returns once the manager is within it. It evicts pinned models last, and
// they come back with their next call. A budget of zero lends the device out: all but the CUDA context is returned,
// and calls get [ErrTooLarge] until it is raised. On the CPU, a model's state has nowhere to go, and stays.
//
// If ctx ends first, the budget is unchanged.
func (m *Manager) SetBudget(ctx context.Context, bytes int64) error {
	if bytes < 0 {
		return fmt.Errorf("%w: the budget is negative", ErrConfig)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.atHead(ctx, nil, func() error {
		// No call is admitted meanwhile, and those that have been keep the room that they were promised.
		var situation admission.Situation
		for {
			if err := cmp.Or(m.health(), ctx.Err(), m.observe()); err != nil {
				return err
			}
			// Asking for the difference leaves the old budget in force until the new one is met.
			step, err := m.makeRoom(ctx, admission.Request{Weights: m.ledger.Budget - bytes}, nil, &situation)
			if err != nil {
				return err
			}
			if step == admission.Admit || step == admission.Refuse && !m.evictPinned() {
				m.budget, m.ledger.Budget = bytes, bytes
				return m.setCap()
			}
			if step == admission.Refuse {
				situation = admission.Situation{}
			}
		}
	})
}

func (m *Manager) evictPinned() bool {
	for e := range m.holders {
		if e.pinned && m.evictable(e) {
			m.evict(e, TierHost, CauseBudget)
			return true
		}
	}
	return false
}

// observe reads the allocator into the ledger. m.mu is held.
func (m *Manager) observe() error {
	stats, err := m.device.Stats()
	if m.running == 0 || stats.Allocated < m.resting {
		m.resting = stats.Allocated
	}
	m.pools = stats.GraphPools
	m.ledger.Reserved, m.ledger.Floor = stats.Reserved, min(m.resting+m.pools, stats.Reserved)
	return err
}

// setCap lets the allocator have all that the weights leave. A replay allocates nothing, so it skips this.
func (m *Manager) setCap() error {
	if m.cap == m.ledger.Cap() {
		return nil
	}
	m.cap = m.ledger.Cap()
	return m.device.SetMemoryCap(m.cap)
}

// release frees all that calls leave behind. m.mu is not held.
func (m *Manager) release() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.dropAllGraphs()
	var err error
	m.unlocked(func() { err = errors.Join(m.device.ReleaseWorkspaces(), m.device.EmptyCache()) })
	err = errors.Join(err, m.observe())
	m.ledger.Stuck = m.ledger.Reserved - m.ledger.Floor
	return err
}

const (
	// probeEvery is how often a squeezed manager looks for its memory to come back.
	probeEvery = time.Second
	// driverMargin is left free for what libraries allocate behind libtorch's back.
	driverMargin = 128 << 20
)

// probe fits the ledger's budget to what other processes have left on the GPU. m.mu is held.
func (m *Manager) probe() {
	if m.device.IsCUDA() {
		m.ledger.Budget, m.probed = m.available(), time.Now()
	}
}

// available is the part of the budget that other processes have left. m.mu is held.
func (m *Manager) available() int64 {
	if !m.device.IsCUDA() {
		return m.budget
	}
	free, _, err := m.device.Memory()
	stats, statsErr := m.device.Stats()
	if err := errors.Join(err, statsErr); err != nil {
		m.note(err)
		return m.ledger.Budget
	}
	return min(m.budget, max(0, stats.Paged+stats.Reserved+m.ledger.Graphs+free-driverMargin))
}

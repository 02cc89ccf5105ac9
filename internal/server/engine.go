package server

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/metrics"
	"github.com/torchmem/torchmem/manager/oip"
	"github.com/torchmem/torchmem/torchbind"
)

// A Manager is a [manager.Manager].
type Manager interface {
	oip.Engine
	metrics.Source
	SetBudget(ctx context.Context, bytes int64) error
}

// An engine stands for a manager, which it opens at the first call that needs one. Until then it is dormant.
type engine struct {
	open     func() (Manager, error)
	waking   sync.Mutex   // held while the manager is opened
	gate     sync.RWMutex // shared by calls, and held whole while the budget is lent out
	draining atomic.Bool
	lost     chan error // gets the error that killed the device

	mu        sync.Mutex
	manager   Manager
	observers []manager.Observer
	calls     int
	lastCall  time.Time // when one last ended
}

func newEngine(open func() (Manager, error)) *engine {
	return &engine{open: open, lost: make(chan error, 1)}
}

// awake is nil while the engine is dormant.
func (e *engine) awake() Manager {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.manager
}

func (e *engine) wake() (Manager, error) {
	e.waking.Lock()
	defer e.waking.Unlock()
	if m := e.awake(); m != nil {
		return m, nil
	}
	m, err := e.open()
	if err != nil {
		e.note(err)
		return nil, fmt.Errorf("%w: %w", torchbind.ErrNoDevice, err) // so that no model gets the blame
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, observer := range e.observers {
		m.Observe(observer)
	}
	e.manager = m
	return m, nil
}

// note tells the worker of a fatal error.
func (e *engine) note(err error) (fatal bool) {
	if !errors.Is(err, torchbind.ErrDeviceLost) {
		return false
	}
	select {
	case e.lost <- err:
	default:
	}
	return true
}

func (e *engine) count(calls int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.calls, e.lastCall = e.calls+calls, time.Now()
}

// idleSince is zero while a call runs, and before the first.
func (e *engine) idleSince() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.calls > 0 {
		return time.Time{}
	}
	return e.lastCall
}

// use is every call that needs the device.
func (e *engine) use(ctx context.Context, call func(Manager) error) error {
	e.count(+1)
	defer e.count(-1)
	defer connOf(ctx).work()() // for a gRPC stream, whose messages no interceptor sees
	e.gate.RLock()
	defer e.gate.RUnlock()
	m, err := e.wake()
	if err != nil {
		return err
	}
	if err = call(m); err != nil && e.note(m.Health()) {
		time.Sleep(lossPause)
	}
	return err
}

// lossPause holds back the news of a lost device until the ports have been brought to rest. A client that tries again
// at once then reaches the next worker.
const lossPause = 100 * time.Millisecond

// shrink gives back all that the manager can, which is all but the CUDA context and models' state. It does nothing if
// a call has just come.
func (e *engine) shrink(ctx context.Context) (shrunk bool, err error) {
	m := e.awake()
	if m == nil || !e.gate.TryLock() {
		return false, nil
	}
	defer e.gate.Unlock()
	budget := m.Stats().Budget
	return true, errors.Join(m.SetBudget(ctx, 0), m.SetBudget(context.WithoutCancel(ctx), budget))
}

func (e *engine) Register(ctx context.Context, name, path string, options ...manager.Option) error {
	return e.use(ctx, func(m Manager) error { return m.Register(ctx, name, path, options...) })
}

func (e *engine) Unregister(ctx context.Context, name string) error {
	return e.use(ctx, func(m Manager) error { return m.Unregister(ctx, name) })
}

func (e *engine) Prefetch(ctx context.Context, name string) error {
	return e.use(ctx, func(m Manager) error { return m.Prefetch(ctx, name) })
}

func (e *engine) Describe(ctx context.Context, name string) (info torchbind.Info, err error) {
	err = e.use(ctx, func(m Manager) error {
		info, err = m.Describe(ctx, name)
		return err
	})
	return info, err
}

func (e *engine) Infer(ctx context.Context, name string, args ...any) (result any, err error) {
	err = e.use(ctx, func(m Manager) error {
		result, err = m.Infer(ctx, name, args...)
		return err
	})
	return result, err
}

var errDraining = errors.New("the server is stopping")

func (e *engine) Health() (err error) {
	if e.draining.Load() {
		return fmt.Errorf("%w: %w", errDraining, manager.ErrClosed)
	}
	if m := e.awake(); m != nil {
		err = m.Health()
	}
	e.note(err)
	return err
}

func (e *engine) Stats() manager.Stats {
	if m := e.awake(); m != nil {
		return m.Stats()
	}
	return manager.Stats{}
}

// Observe is for observers that come before the first call, and last as long as the process.
func (e *engine) Observe(observer manager.Observer) (stop func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.observers = append(e.observers, observer)
	return func() {}
}

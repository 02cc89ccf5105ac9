package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// Infer calls a model's forward method. Arguments and results are those of [torchbind.Model.Call].
func (m *Manager) Infer(ctx context.Context, name string, args ...any) (any, error) {
	return m.InferMethod(ctx, name, "forward", args...)
}

// InferMethod is [Manager.Infer] for any method.
func (m *Manager) InferMethod(ctx context.Context, name, method string, args ...any) (any, error) {
	e, err := m.hold(name)
	if err != nil {
		return nil, err
	}
	defer m.drop(e)
	r := &request{entry: e, method: method, came: time.Now()}
	out, err := m.call(ctx, r, args)
	m.reportCall(r, err)
	return out, named(name, err)
}

// Describe gives a model's methods, size and state. The first time it parses the model, and makes it resident only if
// parsing must read the weights. On a GPU it also makes the pinned copy, as a call would.
func (m *Manager) Describe(ctx context.Context, name string) (info torchbind.Info, err error) {
	e, err := m.hold(name)
	if err != nil {
		return info, err
	}
	defer m.drop(e)
	m.mu.Lock()
	defer m.mu.Unlock()
	if e.info.Methods == nil {
		err = m.prepare(ctx, e)
	}
	if err == nil && e.info.Methods == nil {
		m.unlocked(func() { err = m.prefetch(ctx, e) })
	}
	return e.info, named(name, err)
}

// errAgain ends an attempt that was admitted on facts which have since changed. Nothing has run.
var errAgain = errors.New("admit again")

// A request is what stays the same from one attempt at a call to the next.
type request struct {
	entry     *entry
	method    string
	arguments *torchbind.Arguments // nil for a prefetch
	atLeast   int64                // the need that the last shortage suggests
	hadAll    bool                 // that shortage came with every other model evicted
	shortages int
	accepted  bool // has had a place in the queue, so a later attempt is not turned away

	rehearsal bool // is the manager's own repeat of a call
	inSeat    int  // of a rehearsal
	spread    bool // is to be rehearsed in the other seats

	hit           bool
	came, boarded time.Time
}

func (m *Manager) call(ctx context.Context, r *request, args []any) (_ any, err error) {
	if r.arguments, err = torchbind.NewArguments(args...); err != nil {
		return nil, err
	}
	out, err := m.serve(ctx, r)
	if err == nil && r.spread {
		_ = m.rehearse(ctx, r) // failing that, each seat captures the call when it meets it
	}
	return out, err
}

func (m *Manager) prefetch(ctx context.Context, e *entry) error {
	_, err := m.serve(ctx, &request{entry: e})
	return err
}

// maxShortages ends a call that keeps running out of memory because another process keeps taking it.
const maxShortages = 16

// serve makes attempts until one ends in anything but a shortage of memory that more room could cure.
func (m *Manager) serve(ctx context.Context, r *request) (any, error) {
	for {
		t := &ticket{request: r}
		out, err := m.attempt(ctx, t)
		if errors.Is(err, errAgain) {
			continue
		}
		if !errors.Is(err, torchbind.ErrOutOfMemory) {
			return out, err
		}
		m.mu.Lock()
		m.count(r.entry, func(c *Counters) { c.Shortages++ })
		m.probe()
		m.mu.Unlock()
		switch r.shortages++; {
		case t.started && t.serial:
			return nil, fmt.Errorf("the call may have written state, so it was not run again: %w", err)
		case t.utmost || r.shortages == maxShortages:
			return nil, fmt.Errorf("%w: %w", ErrTooLarge, err)
		}
		if t.started || t.state {
			r.atLeast, r.hadAll = m.estimator.Retry(t.need), t.hasAll
		}
	}
}

func (m *Manager) attempt(ctx context.Context, t *ticket) (any, error) {
	err := m.board(ctx, t)
	if err != nil || t.arguments == nil {
		if err == nil {
			err = t.model.Wait()
		}
		m.finish(t, err)
		return nil, err
	}
	if out, err := m.replay(ctx, t); !errors.Is(err, errNoGraph) {
		m.finish(t, err)
		return out, err
	}

	m.mu.Lock()
	m.replays, err = 0, m.setCap()
	m.mu.Unlock()
	if err != nil {
		m.finish(t, err)
		return nil, err
	}
	t.started = true
	call := m.callFor(t)
	call.Ended = func(usage torchbind.Usage, err error) {
		m.measured(t, usage, err)
		m.finish(t, err)
	}
	return t.lane.Run(ctx, call)
}

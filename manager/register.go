package manager

import (
	"context"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// An Option changes how a model is registered.
type Option func(*registration)

type registration struct {
	examples    []example
	idleTimeout time.Duration
	priority    int
}

type example struct {
	method string
	args   []any
}

// WithExample warms forward up with these arguments: the model is loaded, and the call is planned, measured and
// captured, before any live call reaches it. Give one for each shape that matters. State that the calls write is reset.
func WithExample(args ...any) Option { return WithMethodExample("forward", args...) }

// WithMethodExample is [WithExample] for any method.
func WithMethodExample(method string, args ...any) Option {
	return func(r *registration) { r.examples = append(r.examples, example{method, args}) }
}

// WithIdleTimeout replaces [Config.IdleTimeout] for this model. Zero means never.
func WithIdleTimeout(timeout time.Duration) Option {
	return func(r *registration) { r.idleTimeout = timeout }
}

// WithPriority ranks a model for eviction, whatever the policy: those of a lower priority give way first. If they are in
// use they are waited for, unless that would leave a lane idle. The default is 0.
func WithPriority(priority int) Option { return func(r *registration) { r.priority = priority } }

// Register names a file that torch.jit.save wrote. Without examples it only checks the archive, and the model is
// loaded by its first call.
//
// If the name is taken, the new version is loaded first and then takes over, with the old one's pin. Calls that have
// begun finish on the old version, which stays in place if the new one fails.
func (m *Manager) Register(ctx context.Context, name, path string, options ...Option) error {
	r := registration{idleTimeout: m.config.IdleTimeout}
	for _, option := range options {
		option(&r)
	}
	if name == "" || r.idleTimeout < 0 {
		return fmt.Errorf("%w: a model needs a name, and an idle timeout that is not negative", ErrConfig)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	e, err := m.open(name, path, r)
	if err != nil {
		return named(name, err)
	}
	defer m.drop(e)
	if err := m.vet(ctx, e, r.examples); err != nil {
		return named(name, err)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.health(); err != nil {
		return err
	}
	old := m.names[name]
	m.names[name] = e
	e.refs++
	if old != nil {
		e.pinned, old.pinned, old.farewell = old.pinned, false, CauseReplaced
		old.heir, e.demand = e, old.demand
		e.rivals++
		m.settle(e)
		m.settle(old)
		m.dropLocked(old)
	}
	return nil
}

// vet warms an entry up if it has examples, or is to replace a version that works.
func (m *Manager) vet(ctx context.Context, e *entry, examples []example) error {
	current, _ := m.hold(e.name)
	if current == nil {
		if len(examples) == 0 {
			return nil
		}
		return m.warmUp(ctx, e, examples)
	}
	defer m.drop(current)
	m.change(current, func() { current.rivals++ })
	err := m.warmUp(ctx, e, examples)
	restore := false
	m.change(current, func() {
		current.rivals--
		restore = err != nil && current.pinned && !current.resident
	})
	if restore {
		_ = m.prefetch(ctx, current) // failing that, its next call brings it back
	}
	return err
}

func named(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("model %q: %w", name, err)
}

func (m *Manager) open(name, path string, r registration) (*entry, error) {
	file, err := torchbind.OpenFile(path)
	if err != nil {
		return nil, err
	}
	e := &entry{
		name: name, file: file, idleTimeout: r.idleTimeout, priority: r.priority, refs: 1, farewell: CauseUnregistered,
		gone: make(chan struct{}), turn: make(chan struct{}, 1),
		footprint: torchbind.Footprint{Device: file.Footprint(m.device)},
		shapes:    map[shapeKey]*shape{}, refusals: map[string]string{},
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	// A budget that was lowered for a while is no reason to refuse a model for good.
	if err = m.health(); err == nil && m.cost(e) > max(m.budget, m.config.Budget) {
		err = m.tooLarge(e)
	}
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	m.entries[e] = struct{}{}
	return e, nil
}

// Unregister removes a name at once, and waits until the calls that have begun are done and the model is freed. If ctx
// ends first, the model is still freed after them.
func (m *Manager) Unregister(ctx context.Context, name string) error {
	m.mu.Lock()
	e, closed := m.names[name], m.closed
	delete(m.names, name)
	if e != nil {
		m.dropLocked(e)
	}
	m.mu.Unlock()
	switch {
	case closed:
		return ErrClosed
	case e == nil:
		return fmt.Errorf("%w: %q", ErrNotFound, name)
	}
	select {
	case <-e.gone:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

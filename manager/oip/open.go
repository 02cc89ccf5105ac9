package oip

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/torchbind"
)

// retryAfter is how long a failure to open stands if the file is not at fault, as when memory is short.
const retryAfter = 10 * time.Second

// served is a registered file under one configuration. It is replaced whole when either changes.
type served struct {
	file      file
	config    *pb.ModelConfig
	signature *signature
	batcher   *batcher // nil unless requests are joined
	stateful  bool
	firstCall sync.Once
}

// A task changes the engine's model for a version. It runs to its end even if the request that started it leaves.
type task struct {
	done chan struct{}
	err  error
}

// start runs work with the version's gate held whole, unless the slot has such a task already. s.mu is held.
func (s *Service) start(v *version, slot **task, work func(*version) error) *task {
	if *slot != nil {
		return *slot
	}
	t := &task{done: make(chan struct{})}
	started := s.spawn(func() {
		defer close(t.done)
		if t.err = v.gate.Acquire(s.ctx, exclusive); t.err == nil {
			defer v.gate.Release(exclusive)
			t.err = work(v)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if *slot = nil; s.ctx.Err() != nil {
			t.err = manager.ErrClosed
		}
		s.prune(v.model)
	})
	if started {
		*slot = t
	} else {
		t.err = manager.ErrClosed
		close(t.done)
	}
	return t
}

func (t *task) wait(ctx context.Context) error {
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// open makes the engine's model that of the file, and binds it to the configuration. What is wrong with either is kept
// in the version; the error is for trouble that is not theirs.
func (s *Service) open(v *version) error {
	s.mu.Lock()
	before, config, old, reopen := v.file, v.model.config, v.served, v.reopen && !v.held
	needed := config != nil && v.stale() && !s.unwanted(v)
	takesOver := slices.ContainsFunc(v.model.versions, func(other *version) bool { return other != v && other.served != nil })
	s.mu.Unlock()
	if !needed {
		return nil
	}

	f := before.inspect()
	next, registered := old, false
	var err error
	if f.err == nil && (old == nil || reopen || old.file.sum != f.sum) {
		if err = s.engine.Register(s.ctx, v.key, f.path); err == nil {
			registered = true
			s.hold(v, false)
			next, err = s.bind(v, f, config)
		}
		if err == nil && takesOver {
			err = s.engine.Prefetch(s.ctx, v.key) // checks the weights while the other version is still there
		}
		if err != nil && registered {
			next = nil
			s.unregister(v)
		}
	}
	if !registered && old != nil && old.config != config {
		rebound, bindErr := s.bind(v, old.file, config)
		next, err = cmp.Or(rebound, old), cmp.Or(err, bindErr)
	}
	if now, _ := stampOf(f.path); err != nil && now != f.stamp {
		err = torchbind.ErrChanged
	}

	s.mu.Lock()
	v.served, v.reopen = next, reopen && !registered
	if v.file.stamp == before.stamp {
		v.file = f
	}
	current := v.file.stamp == f.stamp && v.model.config == config
	s.mu.Unlock()
	if isAny(err, manager.ErrQueueFull, manager.ErrClosed, torchbind.ErrDeviceLost, torchbind.ErrNoDevice, torchbind.ErrChanged, context.Canceled) {
		return err
	}
	if err != nil && current {
		s.fail(v, err)
	}
	return nil
}

var errMismatch = errors.New("cannot bind forward")

func (s *Service) bind(v *version, f file, config *pb.ModelConfig) (*served, error) {
	info, err := s.engine.Describe(s.ctx, v.key)
	if err != nil {
		return nil, err
	}
	forward, err := info.Method("forward")
	if err != nil {
		return nil, err
	}
	signature, err := newSignature(forward, config, f.traced)
	if err != nil {
		return nil, err
	}
	next := &served{file: f, config: config, signature: signature, stateful: info.State != ""}
	switch {
	case config.GetDynamicBatching() == nil || config.MaxBatchSize < 2:
	case next.stateful:
		s.options.Logger.Warn("dynamic_batching is not honoured for a model with state", "model", v.key, "state", info.State)
	default:
		next.batcher = newBatcher(config, s.options.MaxQueue, s.options.Logger.With("model", v.key),
			func(ctx context.Context, c call) ([]Tensor, error) { return s.run(ctx, v, next, c) })
	}
	return next, nil
}

func (s *Service) fail(v *version, err error) {
	s.options.Logger.Warn("cannot load a model", "model", v.key, "error", err)
	s.mu.Lock()
	defer s.mu.Unlock()
	v.failure, v.retry = err, time.Time{}
	if !isAny(err, torchbind.ErrFormat, torchbind.ErrCorrupt, torchbind.ErrTorch, torchbind.ErrArgument, errMismatch) {
		v.retry = time.Now().Add(retryAfter)
	}
}

// retire takes a version out of the engine, if it is still unwanted now that its calls have ended.
func (s *Service) retire(v *version) error {
	s.mu.Lock()
	unwanted := v.served != nil && s.unwanted(v)
	s.mu.Unlock()
	if unwanted {
		s.unregister(v)
	}
	return nil
}

func (s *Service) unregister(v *version) {
	if err := s.engine.Unregister(s.ctx, v.key); err != nil && !isAny(err, manager.ErrClosed, manager.ErrNotFound, context.Canceled) {
		s.options.Logger.Warn("cannot free a model", "model", v.key, "error", err)
	}
	s.hold(v, false)
	s.mu.Lock()
	defer s.mu.Unlock()
	v.served = nil
}

// condemn takes a version out of the engine because a call found its weights damaged. A file that has been replaced
// since gets its own chance.
func (s *Service) condemn(v *version, damaged *served, cause error) error {
	s.mu.Lock()
	guilty := v.served == damaged && v.file.stamp == damaged.file.stamp
	s.mu.Unlock()
	if guilty {
		s.fail(v, cause)
		s.unregister(v)
	}
	return nil
}

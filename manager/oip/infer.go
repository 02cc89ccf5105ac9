package oip

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// A request that meets a file in the middle of being written looks again every rewritePoll, for up to rewriteWait.
const (
	rewritePoll = 25 * time.Millisecond
	rewriteWait = time.Minute
)

// A Request is one call of a model's forward method.
type Request struct {
	Model, Version string
	Inputs         []Tensor
	Outputs        []string // those wanted, in order; all if there are none
	// Classes names outputs that are wanted as so many of their highest elements, by Triton's classification extension.
	Classes map[string]int
}

// A Response has the outputs of the version that answered.
type Response struct {
	Version string
	Outputs []Tensor

	wroteState bool
}

// Infer calls a model. It never changes the inputs' data, and has finished with it if it succeeds.
func (s *Service) Infer(ctx context.Context, request Request) (response Response, err error) {
	err = s.use(ctx, request.Model, request.Version, func(v *version, with *served) error {
		c, err := with.signature.accept(request)
		if err != nil {
			return err
		}
		lists := s.Lease()
		defer lists.Release(false)
		if err := lists.Grow(with.signature.listBytes(c)); err != nil {
			return err
		}
		labels, err := s.labelsFor(request, with.config)
		if err != nil {
			return err
		}
		var outputs []Tensor
		if with.batcher != nil && c.joinable {
			outputs, err = with.batcher.submit(ctx, c)
		} else {
			outputs, err = s.run(ctx, v, with, c)
		}
		if err != nil {
			return err
		}
		response.Version, response.wroteState = v.String(), with.stateful
		response.Outputs, err = pick(outputs, request.Outputs)
		for i, t := range response.Outputs {
			if count := request.Classes[t.Name]; count > 0 && err == nil {
				response.Outputs[i], err = classify(t, count, labels[t.Name], c.rows > 0)
			}
		}
		return err
	})
	return response, err
}

func (s *Service) run(ctx context.Context, v *version, with *served, c call) ([]Tensor, error) {
	args, err := with.signature.arguments(c)
	if err != nil {
		return nil, err
	}
	if with.stateful {
		with.firstCall.Do(func() { s.hold(v, true) })
	}
	result, err := s.engine.Infer(ctx, v.key, args...)
	if err != nil {
		return nil, err
	}
	return with.signature.results(result, c.rows)
}

// use runs work on a version that is open, and stays as it is meanwhile. It runs it again if the engine found the file
// overwritten, which happens before a call starts.
func (s *Service) use(ctx context.Context, name, number string, work func(*version, *served) error) error {
	var giveUp time.Time
	for quiet := 0; ; {
		v, with, err := s.enter(ctx, name, number)
		if err == nil {
			err = func() error {
				defer v.gate.Release(1)
				return work(v, with)
			}()
		}
		if v == nil || !isAny(err, torchbind.ErrChanged, torchbind.ErrCorrupt, ErrUnavailable) {
			return err
		}

		s.refresh(name, hurried)
		s.mu.Lock()
		halfWritten := v.file.err != nil && v.file.stamp.fresh()
		var closing *task
		if with != nil && v.served == with && !errors.Is(err, ErrUnavailable) {
			v.reopen = true
			if errors.Is(err, torchbind.ErrCorrupt) && !v.held {
				closing = s.start(v, &v.closing, func(v *version) error { return s.condemn(v, with, err) })
			}
		}
		s.mu.Unlock()
		if closing != nil {
			if err := closing.wait(ctx); err != nil {
				return err
			}
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(rewriteWait)
		}
		if !halfWritten {
			quiet++
		}
		if quiet > maxAttempts || time.Now().After(giveUp) {
			return err
		}
		if halfWritten {
			if err := s.wait(func() error { return sleep(ctx, rewritePoll) }); err != nil {
				return err
			}
		}
	}
}

// maxAttempts ends a request whose file is whole, and yet cannot be used.
const maxAttempts = 3

// enter opens a version if need be, and takes a share of its gate.
func (s *Service) enter(ctx context.Context, name, number string) (*version, *served, error) {
	for {
		v, err := s.find(name, number)
		if err != nil {
			return v, nil, err
		}
		if !v.gate.TryAcquire(1) {
			if err := s.wait(func() error { return v.gate.Acquire(ctx, 1) }); err != nil {
				return nil, nil, err
			}
		}
		var opening *task
		s.mu.Lock()
		if now, err := s.resolve(name, number); now == v && err == nil {
			if !v.stale() {
				defer s.mu.Unlock()
				return v, v.served, nil
			}
			opening = s.start(v, &v.opening, s.open)
		}
		s.mu.Unlock()
		v.gate.Release(1)
		if opening != nil {
			if err := s.wait(func() error { return opening.wait(ctx) }); err != nil {
				return v, nil, err
			}
		}
	}
}

// wait bounds the requests that are waiting for a version.
func (s *Service) wait(block func() error) error {
	defer s.waiting.Add(-1)
	if s.waiting.Add(1) > int64(s.options.MaxQueue) {
		return fmt.Errorf("%w for models to load", manager.ErrQueueFull)
	}
	return block()
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

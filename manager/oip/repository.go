package oip

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/torchmem/torchmem/manager/oip/pb"
)

// The states in the index.
const (
	StateReady       = "READY"
	StateUnavailable = "UNAVAILABLE"
)

// Index lists the versions that the models' policies take, as of the last scan, or only those that are ready. One that
// is ready has a reason if it is served in spite of a bad change.
func (s *Service) Index(onlyReady bool) []*pb.ModelIndex {
	health := s.Ready()
	index := []*pb.ModelIndex{}
	add := func(name, number string, ready bool, reason error) {
		entry := &pb.ModelIndex{Name: name, Version: number, State: StateUnavailable}
		if reason != nil {
			entry.Reason = strings.ToValidUTF8(reason.Error(), "?")
		}
		if ready {
			entry.State = StateReady
		}
		if ready || !onlyReady {
			index = append(index, entry)
		}
	}
	s.mu.Lock()
	for name, m := range s.models {
		if m.removed {
			continue
		}
		barred, offered := cmp.Or(s.barred(m), health), m.offered()
		for _, v := range slices.Backward(offered) {
			add(name, v.String(), barred == nil && v.usable(), cmp.Or(barred, v.problem(), m.trouble))
		}
		if len(offered) == 0 {
			add(name, "", false, barred)
		}
	}
	s.mu.Unlock()
	slices.SortStableFunc(index, func(a, b *pb.ModelIndex) int { return cmp.Compare(a.Name, b.Name) })
	return index
}

// Load reads a model's files again, makes its versions resident, and serves it if it was unloaded or its state was
// lost. A version whose file has not changed keeps its state. It fails if any version is bad, though others, or what
// was there before, may still be served.
//
// parameters names those of the request. They would all upload something, and are refused.
func (s *Service) Load(ctx context.Context, name string, parameters ...string) error {
	if len(parameters) > 0 {
		return fmt.Errorf("%w: the load parameter %.256q; nothing can be uploaded, so put the model and its %s in the folder",
			ErrUnsupported, parameters[0], configFile)
	}
	if err := s.settle(ctx, name); err != nil {
		return err
	}
	s.refresh(name, ordered)
	s.mu.Lock()
	if m := s.models[name]; m != nil {
		delete(s.unloaded, name)
		delete(s.lost, name)
		for _, v := range m.versions {
			v.failure = nil
		}
	}
	_, err := s.resolve(name, "")
	var offered []*version
	if err == nil {
		offered = s.models[name].offered()
	}
	s.mu.Unlock()
	s.remember()

	for _, v := range offered {
		err = cmp.Or(err, s.use(ctx, name, v.String(), func(v *version, _ *served) error {
			s.mu.Lock()
			problem := cmp.Or(v.model.trouble, v.problem())
			s.mu.Unlock()
			if problem != nil {
				return fmt.Errorf("%w; what was loaded before is still served", unavailable(name, problem))
			}
			return s.engine.Prefetch(ctx, v.key)
		}))
	}
	return cmp.Or(err, s.settle(ctx, name))
}

// Unload waits for a model's calls, frees it and its state, and refuses its requests until [Service.Load]. As in
// Triton, a name that is not in the folder is no error.
func (s *Service) Unload(ctx context.Context, name string) error {
	s.refresh(name, hurried)
	s.mu.Lock()
	delete(s.lost, name)
	if m := s.models[name]; m != nil && !m.removed {
		s.unloaded[name] = true
		s.prune(m)
	}
	s.mu.Unlock()
	s.remember()
	return s.settle(ctx, name)
}

// settle waits until no version of a model is being opened or closed.
func (s *Service) settle(ctx context.Context, name string) error {
	for {
		var pending *task
		s.mu.Lock()
		if m := s.models[name]; m != nil {
			for _, v := range m.versions {
				pending = cmp.Or(pending, v.opening, v.closing)
			}
		}
		s.mu.Unlock()
		if pending == nil {
			return nil
		}
		if err := pending.wait(ctx); err != nil && ctx.Err() != nil {
			return err
		}
	}
}

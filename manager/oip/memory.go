package oip

import (
	"maps"
	"reflect"
	"slices"
)

// A Memory is what must outlive a process that serves models. Each field lists models by name, in order.
type Memory struct {
	// Held are the models with state that have been called. To the next process they are lost.
	Held []string `json:"held,omitempty"`
	// Lost are those that answer [ErrStateLost] until they are loaded.
	Lost []string `json:"lost,omitempty"`
	// Unloaded are those that are not served until they are loaded.
	Unloaded []string `json:"unloaded,omitempty"`
}

// HoldsState reports whether ending the process would lose a model's state.
func (s *Service) HoldsState() bool { return len(s.memory().Held) > 0 }

func (s *Service) recall(earlier Memory) {
	s.lost, s.unloaded = map[string]bool{}, map[string]bool{}
	for _, name := range slices.Concat(earlier.Held, earlier.Lost) {
		s.lost[name] = true
	}
	for _, name := range earlier.Unloaded {
		s.unloaded[name] = true
	}
	s.remembered = s.memory()
}

func (s *Service) memory() Memory {
	s.mu.Lock()
	defer s.mu.Unlock()
	memory := Memory{Lost: slices.Sorted(maps.Keys(s.lost)), Unloaded: slices.Sorted(maps.Keys(s.unloaded))}
	for name, m := range s.models {
		if slices.ContainsFunc(m.versions, func(v *version) bool { return v.held }) {
			memory.Held = append(memory.Held, name)
		}
	}
	slices.Sort(memory.Held)
	return memory
}

// remember passes on any change. s.mu is not held.
func (s *Service) remember() {
	if s.options.Remember == nil {
		return
	}
	s.remembering.Lock()
	defer s.remembering.Unlock()
	if now := s.memory(); !reflect.DeepEqual(now, s.remembered) {
		s.remembered = now
		s.options.Remember(now)
	}
}

// hold records that a version's state is about to be written, or has been dropped.
func (s *Service) hold(v *version, held bool) {
	s.mu.Lock()
	changed := v.held != held
	v.held = held
	s.mu.Unlock()
	if changed {
		s.remember()
	}
}

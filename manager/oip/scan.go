package oip

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/semaphore"
)

// An urgency says how far one look at the folder is trusted.
type urgency int

const (
	// polled changes a model in use only when two scans in a row agree. A config.pbtxt that is half written may parse,
	// and a file that is missing may be about to come back.
	polled urgency = iota
	// hurried is for a request that would otherwise fail. It takes new files, and takes nothing from a model in use.
	hurried
	// ordered is for Load, which takes all that it sees.
	ordered
)

func (s *Service) watch() {
	ticker := time.NewTicker(s.options.PollInterval)
	defer ticker.Stop()
	for failing := false; ; {
		select {
		case <-s.ctx.Done():
			return
		case <-ticker.C:
		}
		err := s.Scan()
		if err != nil && !failing {
			s.options.Logger.Warn("serving the models that were last seen", "error", err)
		}
		failing = err != nil
	}
}

// Scan looks for changes now, as happens every [Options.PollInterval]. A model that is in use changes when two scans in
// a row agree. If the folder cannot be read, nothing changes.
func (s *Service) Scan() error {
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return fmt.Errorf("reading the folder of models: %w", err)
	}
	names := map[string]bool{}
	for _, entry := range entries {
		names[entry.Name()] = true
		names[strings.TrimSuffix(entry.Name(), extension)] = true
	}
	s.mu.Lock()
	for name := range s.models {
		names[name] = true
	}
	s.mu.Unlock()
	for name := range names {
		s.refresh(name, polled)
	}
	return nil
}

// refresh brings one model up to date with the folder.
func (s *Service) refresh(name string, urgency urgency) {
	if !validName(name) {
		return
	}
	s.listing.Lock()
	defer s.listing.Unlock()
	s.mu.Lock()
	m := cmp.Or(s.models[name], &model{name: name})
	s.mu.Unlock()
	l, err := list(s.dir, name, m.listed)

	var notes []note
	defer func() {
		for _, n := range notes {
			s.options.Logger.Warn(n.message, "model", name, n.key, n.value)
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		if urgency == polled || s.models[name] != nil { // so that requests cannot add names
			s.models[name], notes = m, m.complain(err)
		}
		return
	}
	trusted := urgency == ordered || !m.inUse() || urgency == polled && l.same(m.polled)
	if m.listed = l; urgency == polled {
		m.polled = l
	}
	m.removed = l.empty() && (trusted || m.removed)
	if trusted {
		notes = m.configure(l)
	}
	if trusted || urgency == hurried {
		notes = append(notes, m.update(l.files, trusted)...)
	}
	s.prune(m)
	if s.models[name] = m; m.removed && len(m.versions) == 0 {
		delete(s.models, name)
	}
}

// A note is a line for the log, which is written once s.mu has been released.
type note struct {
	message, key string
	value        any
}

// complain sets or clears the model's trouble, and notes it if it is news.
func (m *model) complain(trouble error) (notes []note) {
	if trouble != nil && (m.trouble == nil || m.trouble.Error() != trouble.Error()) {
		notes = []note{{"cannot use the model's folder as it is", "error", trouble}}
	}
	m.trouble = trouble
	return notes
}

// configure takes a listing's configuration. A model in use keeps its old one in place of a bad one.
func (m *model) configure(l listing) []note {
	notes := m.complain(l.configErr)
	switch {
	case l.configErr != nil && !m.inUse():
		m.config = nil
	case l.configErr == nil && l.config != m.config:
		m.config = l.config
		for _, v := range m.versions {
			v.failure = nil
		}
		ignored := ignoredSettings(l.config.ProtoReflect(), "")
		if l.config.Name != "" && l.config.Name != m.name {
			ignored = append(ignored, "name")
		}
		if l.config.GetDynamicBatching() != nil && l.config.MaxBatchSize == 0 {
			ignored = append(ignored, "dynamic_batching")
		}
		if len(ignored) > 0 {
			notes = append(notes, note{"settings in " + configFile + " are not honoured", "settings", strings.Join(ignored, ", ")})
		}
	}
	return notes
}

// update takes a listing's files. If it is complete, versions that it lacks have gone.
func (m *model) update(files []file, complete bool) (notes []note) {
	known := make(map[string]*version, len(m.versions))
	for _, v := range m.versions {
		known[v.key] = v
		v.gone = v.gone || complete
	}
	for _, f := range files {
		v := known[f.key]
		if v == nil {
			v = &version{model: m, number: f.number, key: f.key, gate: semaphore.NewWeighted(exclusive)}
			m.versions = append(m.versions, v)
		}
		if v.gone = false; v.file.stamp != f.stamp || v.file.path != f.path || unreadable(v.file.err) {
			if f.err != nil && (v.file.err == nil || v.file.err.Error() != f.err.Error()) {
				notes = append(notes, note{"cannot use a model file", "error", f.err})
			}
			v.file, v.failure = f, nil
		}
	}
	slices.SortStableFunc(m.versions, func(a, b *version) int { return cmp.Compare(b.number, a.number) })
	return notes
}

package track

import (
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// A Stage is one run of a named stretch of code. Its peak is the device's while it runs, whoever allocates.
type Stage struct {
	tracker *Tracker
	node    *node
	watch   *torchbind.Watch
	began   time.Time
	span    Span
}

// A Span is what one run of a stage measured.
type Span struct {
	Start, End, Peak torchbind.Level
}

// A Summary adds up the ended runs of all stages with one name and one parent.
type Summary struct {
	Name     string          `json:"name"`
	Runs     int             `json:"runs"`
	Duration time.Duration   `json:"nanoseconds"` // of all runs
	Peak     torchbind.Level `json:"peak"`
	// Rise is the most that memory in use went above its level at the start of a run.
	Rise int64 `json:"rise_bytes"`
	// Change is the sum of what the runs left in use. Runs that overlap see each other's memory.
	Change int64     `json:"change_bytes"`
	Stages []Summary `json:"stages,omitempty"`
}

// A node is a summary in the making, so that a stage for each request takes no memory for each.
type node struct {
	Summary
	children []*node
	byName   map[string]*node
}

func (n *node) child(name string) *node {
	if n.byName[name] == nil {
		if n.byName == nil {
			n.byName = map[string]*node{}
		}
		n.byName[name] = &node{Name: name}
		n.children = append(n.children, n.byName[name])
	}
	return n.byName[name]
}

func (n *node) summaries() (all []Summary) {
	for _, child := range n.children {
		summary := child.Summary
		summary.Stages = child.summaries()
		all = append(all, summary)
	}
	return all
}

// Stage starts an outermost stage. End it, as in
//
//	defer tracker.Stage("decode").End()
func (t *Tracker) Stage(name string) *Stage {
	if t == nil {
		return nil
	}
	return t.start(&t.root, name)
}

// Stage starts a stage inside this one.
func (s *Stage) Stage(name string) *Stage {
	if s == nil {
		return nil
	}
	return s.tracker.start(s.node, name)
}

func (t *Tracker) start(parent *node, name string) *Stage {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	watch, level, err := t.device.Watch()
	if err != nil {
		t.fail(err)
		return nil
	}
	s := &Stage{t, parent.child(name), watch, time.Now(), Span{Start: level}}
	t.running[s] = struct{}{}
	return s
}

// End ends the stage. Calling it again gives the same figures.
func (s *Stage) End() Span {
	if s == nil {
		return Span{}
	}
	s.tracker.mu.Lock()
	defer s.tracker.mu.Unlock()
	if _, running := s.tracker.running[s]; running {
		s.end()
	}
	return s.span
}

// end needs the tracker's mutex.
func (s *Stage) end() {
	delete(s.tracker.running, s)
	now, peak, err := s.watch.Stop()
	if err != nil {
		s.tracker.fail(err)
		return
	}
	s.span.End, s.span.Peak = now, peak
	n := s.node
	n.Runs++
	n.Duration += time.Since(s.began)
	n.Peak = n.Peak.Max(peak)
	n.Rise = max(n.Rise, peak.InUse-s.span.Start.InUse)
	n.Change += now.InUse - s.span.Start.InUse
}

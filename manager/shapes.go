package manager

import (
	"cmp"
	"slices"
	"time"

	"github.com/torchmem/torchmem/manager/internal/admission"
	"github.com/torchmem/torchmem/torchbind"
)

// maxShapes bounds what is remembered about one model, however many signatures it is called with.
const maxShapes = 256

type shapeKey struct{ method, signature string }

// A shape is what is known about one signature of one method. Manager.mu guards it.
type shape struct {
	admission.Sample
	lastUsed time.Time
	lastPeak int64    // unlike Peak, without the workspaces of a first call
	gathered int64    // from tables, by its last run
	runs     []int    // by seat, through libtorch; after one, libraries there have made their plans for it
	graphs   []*graph // by seat
	failures int      // of captures
	streak   int      // of the model's calls in a row
	spread   bool     // has been rehearsed in every seat
}

func (r *request) shape() *shape {
	return r.entry.shapes[shapeKey{r.method, string(r.arguments.Signature())}]
}

// need estimates what the ticket will take from the allocator. m.mu is held.
func (m *Manager) need(t *ticket) int64 {
	if t.arguments == nil {
		return 0
	}
	s := t.shape()
	if t.onGraph = s != nil && m.sureOfGraph(t, s); t.onGraph {
		return 0
	}
	var need int64
	bounded := true
	if s != nil {
		need = m.estimator.Measured(s.Peak) + m.estimator.Cache(s.Peak, m.ledger.Budget)
	} else {
		var samples []admission.Sample
		for key, s := range t.entry.shapes {
			if key.method == t.method {
				samples = append(samples, s.Sample)
			}
		}
		need, bounded = m.estimator.Guess(admission.Input(t.arguments.Size()), samples)
	}
	switch {
	case !t.entry.stateful():
		return need
	case s != nil || bounded && !t.entry.starved:
		return 2 * need // it gets no second attempt, and its state may have grown
	}
	return admission.Unbounded
}

// sureOfGraph means that the ticket will find a graph in any seat that it can expect.
func (m *Manager) sureOfGraph(t *ticket, s *shape) bool {
	if !t.rehearsal && !m.alone() {
		return !slices.Contains(s.graphs[:m.config.Lanes], nil)
	}
	return s.captured()
}

func (s *shape) captured() bool { return !slices.Contains(s.graphs, nil) }

func (s *shape) anyGraph() *graph { return cmp.Or(s.graphs...) }

// called follows each call that succeeds. m.mu is held.
func (m *Manager) called(t *ticket, s *shape) {
	if t.rehearsal {
		return
	}
	e := t.entry
	if e.lastShape != s {
		e.lastShape, s.streak = s, 0
	}
	s.streak++
	e.noteGathered(s.gathered)
}

// measured learns from a call that libtorch ran.
func (m *Manager) measured(t *ticket, usage torchbind.Usage, err error) {
	if err != nil && !usage.Starved {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := t.shape()
	if err != nil {
		if t.serial {
			// Its size does not follow from its tensors' alone. From now on it gets all the room for any call not measured.
			t.entry.starved = true
			delete(t.entry.shapes, shapeKey{t.method, string(t.arguments.Signature())})
		} else if s != nil {
			s.Peak = max(s.Peak, m.estimator.Retry(t.need))
		}
		return
	}
	if s == nil {
		s = m.addShape(t)
	}
	// Old peaks fade: a first call includes workspaces, and a model that branches on its data has no one peak.
	s.Peak, s.lastUsed = max(usage.Peak, s.Peak-s.Peak/8), time.Now()
	s.runs[t.seat]++
	s.lastPeak, s.gathered = usage.Peak, usage.Gathered
	m.called(t, s)
	if usage.Starved {
		s.Peak = max(s.Peak, t.need)
	}
}

func (m *Manager) addShape(t *ticket) *shape {
	e := t.entry
	s := &shape{runs: make([]int, m.seats()), graphs: make([]*graph, m.seats()), lastUsed: time.Now()}
	s.Input = admission.Input(t.arguments.Size())
	e.shapes[shapeKey{t.method, string(t.arguments.Signature())}] = s
	if len(e.shapes) > maxShapes {
		var (
			oldestKey shapeKey
			oldest    *shape
		)
		for key, other := range e.shapes {
			if oldest == nil || other.lastUsed.Before(oldest.lastUsed) {
				oldestKey, oldest = key, other
			}
		}
		delete(e.shapes, oldestKey)
		m.closeGraphs(oldest.graphs...)
	}
	return s
}

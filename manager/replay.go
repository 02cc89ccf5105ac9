package manager

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/torchmem/torchmem/torchbind"
)

// A graph is a captured call in the manager's list, which has the most recently used first.
type graph struct {
	*torchbind.Graph
	entry      *entry
	shape      *shape
	lane, seat int
	place      *list.Element
}

const (
	// maxCaptureFailures stops a shape that never has the room from paying for a capture on every call.
	maxCaptureFailures = 3
	// maxDeclined is how many captures may be declined for want of pool memory before all graphs make way for new ones.
	maxDeclined = 1000
	// A model with more than fewShapes signatures may not see one again soon, so it must have run repeats times in a seat.
	fewShapes, repeats = 8, 6
	// smallPeak is the most that a call takes whose operators are too small to fill a GPU.
	smallPeak = 64 << 20
)

// errNoGraph sends a call through libtorch.
var errNoGraph = errors.New("no graph")

// poolLimit bounds the activations that graphs keep.
func (m *Manager) poolLimit() int64 { return max(m.ledger.Budget/8, int64(m.config.Lanes)*(96<<20)) }

// peakLimit bounds a captured call's peak, of which a pool may come to hold twice as much. A call that needs more is long
// enough to gain little from replay.
func (m *Manager) peakLimit() int64 { return max(m.poolLimit()/int64(m.config.Lanes)/2, smallPeak) }

// graphLimit bounds the driver's memory for graphs. It always allows a few large models' worth.
func (m *Manager) graphLimit() int64 { return min(max(m.ledger.Budget/16, 16<<20), 512<<20) }

// noReplay says why a method's calls take the plain path, or gives "". m.mu is held.
func (m *Manager) noReplay(e *entry, method torchbind.Method) string {
	switch {
	case !m.device.IsCUDA():
		return "graphs need a GPU"
	case m.config.DisableReplay:
		return "replay is switched off"
	}
	return cmp.Or(method.NoReplay, e.refusals[method.Name])
}

// replay runs the ticket's graph, first capturing it if its seat has run the signature before.
func (m *Manager) replay(ctx context.Context, t *ticket) (any, error) {
	g, err := m.graphFor(t)
	if err != nil {
		return nil, err
	}
	out, err := g.Replay(ctx, t.arguments)
	m.mu.Lock()
	defer m.mu.Unlock()
	if errors.Is(err, torchbind.ErrStaleGraph) || errors.Is(err, torchbind.ErrClosed) {
		if errors.Is(err, torchbind.ErrStaleGraph) {
			m.dropAllGraphs()
		}
		return nil, errAgain
	}
	if err == nil && !t.rehearsal {
		m.count(t.entry, func(c *Counters) { c.Replays++ })
		m.called(t, g.shape)
		t.spread = m.spreads(g.shape)
		if m.replays >= 0 {
			m.replays++
		}
	}
	return out, err
}

func (m *Manager) graphFor(t *ticket) (*graph, error) {
	if !t.replayable && !t.onGraph {
		return nil, errNoGraph
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	s := t.shape()
	if s != nil {
		s.lastUsed = time.Now()
		if g := s.graphs[t.seat]; g != nil {
			m.graphs.MoveToFront(g.place)
			return g, nil
		}
	}
	switch {
	case t.onGraph:
		return nil, errAgain // the graph has been dropped since
	case s == nil || !m.worthCapturing(t, s):
		return nil, errNoGraph
	case m.pools > m.poolLimit():
		if m.declined++; m.declined > maxDeclined {
			m.dropAllGraphs()
		}
		return nil, errNoGraph
	}
	return m.capture(t, s)
}

// worthCapturing weighs a capture, which takes as long as a few calls, and the pool memory that it may add.
func (m *Manager) worthCapturing(t *ticket, s *shape) bool {
	runs := s.runs[t.seat]
	if runs == 0 || s.failures >= maxCaptureFailures || !t.rehearsal && s.lastPeak > m.peakLimit() {
		return false
	}
	return len(t.entry.shapes) <= fewShapes || runs >= repeats || s.streak >= 2 && t.entry.lastShape == s || t.rehearsal
}

// capture records the ticket's call. Nothing runs, so after a failure the call can still take the plain path.
func (m *Manager) capture(t *ticket, s *shape) (*graph, error) {
	if err := cmp.Or(m.setCap(), m.observe()); err != nil {
		return nil, err
	}
	var (
		captured *torchbind.Graph
		err      error
	)
	// The allocator cannot flush its cache during a capture, so the room must be there already.
	cramped := m.cap-m.ledger.Reserved < t.need
	call := m.callFor(t)
	call.Confined = s.lastPeak <= smallPeak // some large kernels would keep to their part even of an idle GPU
	m.unlocked(func() {
		if cramped {
			err = m.device.EmptyCache()
		}
		if err == nil {
			captured, err = t.lane.Capture(call)
		}
	})
	if err != nil && m.laneGraphs[t.lane.index] == 0 {
		m.reclaimPool()
	}
	switch err = errors.Join(err, m.observe()); {
	case errors.Is(err, torchbind.ErrDeviceLost):
		return nil, err
	case errors.Is(err, torchbind.ErrOutOfMemory) || errors.Is(err, torchbind.ErrNotStaged):
		s.failures++
		return nil, errNoGraph
	case err != nil:
		t.entry.refusals[t.method], t.replayable = captureRefusal(err), false
		return nil, errNoGraph
	}

	g := &graph{Graph: captured, entry: t.entry, shape: s, lane: t.lane.index, seat: t.seat}
	s.graphs[g.seat], g.place = g, m.graphs.PushFront(g)
	m.laneGraphs[g.lane]++
	m.ledger.Graphs += g.DriverBytes()
	m.count(t.entry, func(c *Counters) { c.Captures++ })
	if t.shape() != s || g.DriverBytes() > m.graphLimit() || m.ledger.Used() > m.ledger.Budget {
		s.failures++
		m.closeGraphs(g)
		return nil, errNoGraph
	}
	for m.ledger.Graphs > m.graphLimit() && m.graphs.Len() > 1 {
		m.closeGraphs(m.graphs.Back().Value.(*graph))
	}
	return g, m.setCap()
}

func captureRefusal(err error) string {
	cause, _, _ := strings.Cut(err.Error(), "\n")
	if strings.Contains(cause, "captur") {
		return "it needs a tensor's value on the host, as a branch or a shape that depends on data does (" + cause + ")"
	}
	return "capturing it failed: " + cause
}

// closeGraphs frees graphs, skipping nil ones. m.mu is held, except while a graph's last replay is awaited.
func (m *Manager) closeGraphs(graphs ...*graph) {
	graphs = slices.DeleteFunc(slices.Clone(graphs), func(g *graph) bool { return g == nil })
	if len(graphs) == 0 {
		return
	}
	poolDies := false
	for _, g := range graphs {
		g.shape.graphs[g.seat] = nil
		m.graphs.Remove(g.place)
		m.laneGraphs[g.lane]--
		poolDies = poolDies || m.laneGraphs[g.lane] == 0
	}
	m.unlocked(func() {
		for _, g := range graphs {
			m.complain("freeing a graph", g.Close())
		}
	})
	for _, g := range graphs {
		m.ledger.Graphs -= g.DriverBytes()
	}
	if poolDies {
		m.reclaimPool()
	}
	m.signal()
}

// reclaimPool follows the end of a lane's last graph. The allocator never reuses that pool's memory, and gives it back
// only when asked.
func (m *Manager) reclaimPool() {
	m.unlocked(func() { m.complain("emptying the cache", m.device.EmptyCache()) })
	m.note(m.observe())
}

func (m *Manager) graphsWhere(match func(*graph) bool) (found []*graph) {
	for place := m.graphs.Front(); place != nil; place = place.Next() {
		if g := place.Value.(*graph); match(g) {
			found = append(found, g)
		}
	}
	return found
}

func (m *Manager) dropGraphs(e *entry) {
	for _, s := range e.shapes {
		s.spread = false
	}
	m.closeGraphs(m.graphsWhere(func(g *graph) bool { return g.entry == e })...)
}

// dropAllGraphs also makes each shape run once more before its next capture, so that workspaces are made outside it.
func (m *Manager) dropAllGraphs() {
	m.declined = 0
	for e := range m.entries {
		for _, s := range e.shapes {
			clear(s.runs)
			s.failures, s.spread = 0, false
		}
	}
	m.closeGraphs(m.graphsWhere(func(*graph) bool { return true })...)
}

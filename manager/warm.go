package manager

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"
)

// warmUpCalls lets the profiling executor reach its optimised code, and a replayable call be captured and replayed.
const warmUpCalls = 3

func (m *Manager) warmUp(ctx context.Context, e *entry, examples []example) error {
	for _, example := range examples {
		var r *request
		for range warmUpCalls {
			r = &request{entry: e, method: example.method}
			if _, err := m.call(ctx, r, example.args); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
		}
		if err := m.rehearse(ctx, r); err != nil {
			return fmt.Errorf("warming up: %w", err)
		}
	}
	m.mu.Lock()
	var err error
	if e.stateful() {
		err = m.evictWhenIdle(ctx, e, tierUnloaded, CauseWarmUp)
	}
	m.mu.Unlock()
	if err != nil {
		return err
	}
	return m.prefetch(ctx, e)
}

// rehearse repeats a call in the seats that have not yet made their plans for it, or captured it if one seat has.
func (m *Manager) rehearse(ctx context.Context, r *request) error {
	var seats errgroup.Group
	m.mu.Lock()
	if s := r.shape(); s != nil && m.affordsLanes() {
		for index, runs := range s.runs {
			calls := 1 - min(runs, 1)
			if s.graphs[index] == nil && s.anyGraph() != nil {
				calls++
			}
			seats.Go(func() (err error) {
				for ; calls > 0 && err == nil; calls-- {
					_, err = m.serve(ctx, &request{
						entry: r.entry, method: r.method, arguments: r.arguments, accepted: true, rehearsal: true, inSeat: index,
					})
				}
				return err
			})
		}
	}
	m.mu.Unlock()
	return seats.Wait()
}

// affordsLanes means that other processes leave enough. What a lane's first call takes outside the budget is never
// returned, and could leave no room for a model. m.mu is held.
func (m *Manager) affordsLanes() bool {
	return m.available() >= min(m.budget, int64(m.config.Lanes)*gpuBudgetPerLane)
}

// spreads means that a signature has proved steady, so that it is time to capture it in every seat. Left to chance,
// those captures would slow calls for long, and mostly when the manager is busiest. The caller waits for
// them, so it must be alone. m.mu is held.
func (m *Manager) spreads(s *shape) bool {
	g, others := s.anyGraph(), int64(m.seats()-1)
	if s.streak < warmUpCalls || s.spread || g == nil || s.captured() || !m.alone() {
		return false
	}
	s.spread = m.ledger.Graphs+others*g.DriverBytes() <= m.graphLimit()
	return s.spread
}

package metrics

import (
	"maps"
	"slices"
	"sync"

	"github.com/torchmem/torchmem/manager"
)

// modelTable counts each model's calls. No event says that a name has gone, so names are pruned against snapshots: at
// each scrape, and whenever the table has doubled, which bounds it in a server that nobody scrapes.
type modelTable struct {
	mu     sync.Mutex
	counts map[string]*modelCounts
	pruned int // the size after the last pruning
}

type modelCounts struct {
	calls                  [len(results)]int64
	seconds, queuedSeconds float64
}

// spareNames keeps a small table from being pruned at every new name.
const spareNames = 256

// called counts a call, and says whether the caller should prune.
func (t *modelTable) called(call manager.Call) (crowded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := t.counts[call.Model]
	if counts == nil {
		counts = &modelCounts{}
		t.counts[call.Model] = counts
		crowded = len(t.counts) > 2*t.pruned+spareNames
	}
	counts.calls[resultOf(call)]++
	counts.seconds += call.Total.Seconds()
	counts.queuedSeconds += call.Queued.Seconds()
	return crowded
}

func (t *modelTable) read(model string) modelCounts {
	t.mu.Lock()
	defer t.mu.Unlock()
	if counts := t.counts[model]; counts != nil {
		return *counts
	}
	return modelCounts{}
}

// prune takes a snapshot, and forgets the names that it lacks. Only names from before the snapshot are judged: a model
// may be registered and called just after it.
func (t *modelTable) prune(snapshot func() manager.Stats) manager.Stats {
	t.mu.Lock()
	names := slices.Collect(maps.Keys(t.counts))
	t.mu.Unlock()
	stats := snapshot()
	gone := slices.DeleteFunc(names, func(name string) bool {
		_, registered := stats.Model(name)
		return registered
	})

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, name := range gone {
		delete(t.counts, name)
	}
	t.pruned = len(t.counts)
	return stats
}

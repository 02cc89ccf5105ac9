package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// A fastPath says whether one optimisation applies on a GPU.
type fastPath struct {
	Name    string `json:"name"`
	Method  string `json:"method,omitempty"`
	Applies string `json:"applies"` // yes, partly, no or untried
	Why     string `json:"why"`
}

func tryReplay(ctx context.Context, device, path, method string, args []any) (*manager.ModelStats, error) {
	m, err := manager.New(manager.Config{Device: device})
	if err != nil {
		return nil, err
	}
	err = m.Register(ctx, path, path, manager.WithMethodExample(method, args...))
	stats, _ := m.Stats().Model(path)
	return &stats, errors.Join(err, m.Close())
}

func pagingPath(weights []torchbind.Weight) fastPath {
	var paged, state, packed int64
	for _, w := range weights {
		switch {
		case w.Paged:
			paged += w.Bytes
		case w.Writable:
			state += w.Bytes
		case w.Kind == torchbind.WeightPacked:
			packed += w.Bytes
		}
	}
	applies := "no"
	var why []string
	if paged > 0 {
		why = append(why, "eviction drops "+humanize.IBytes(uint64(paged))+" without copying")
		if applies = "yes"; state+packed > 0 {
			applies = "partly"
		}
	}
	if state > 0 {
		why = append(why, humanize.IBytes(uint64(state))+" of state is copied to the host and back")
	}
	if packed > 0 {
		why = append(why, humanize.IBytes(uint64(packed))+" is packed, and stays in host memory")
	}
	return fastPath{Name: "paging", Applies: applies, Why: cmp.Or(strings.Join(why, "; "), "there are no weights to page")}
}

// methodPaths judges a method by its code and, unless tried is nil, by what came of warming it up. Calls overlap their
// swap-in for as long as the method counts as replayable, also those that have no graph.
func methodPaths(method torchbind.Method, paging fastPath, tried *manager.ModelStats) (overlap, replay fastPath) {
	overlap = fastPath{"overlap", method.Name, "yes", "a call waits only for the weights that it reads next"}
	replay = fastPath{Name: "replay", Method: method.Name, Applies: "no"}
	if tried != nil {
		method, _ = tried.Method(method.Name)
	}
	switch {
	case method.NoReplay != "":
		replay.Why = method.NoReplay
		overlap.Applies, overlap.Why = "no", "only a method that can be replayed starts early"
	case tried == nil:
		replay.Applies, replay.Why = "untried", "the code allows it; give --input on a GPU to try a capture"
		overlap.Applies, overlap.Why = "untried", "it applies unless a capture fails"
	case tried.Replays > 0:
		replay.Applies, replay.Why = "yes", fmt.Sprintf("captured, and replayed in %d of %d calls", tried.Replays, tried.Calls)
	default:
		replay.Why = "these inputs, or their activations, are too large to capture"
	}
	if paging.Applies == "no" {
		overlap.Applies, overlap.Why = "no", "no weights are paged"
	}
	return overlap, replay
}

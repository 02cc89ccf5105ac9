package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"slices"
)

// graphNodeBytes is what the driver keeps for each node of a graph, outside the allocator. It measures 2.6 to 3 KiB.
const graphNodeBytes = 3 << 10

// A Graph is a captured call: one method of one model, on one lane, for one signature. It survives eviction.
type Graph struct {
	life      *lifetime
	handle    *C.tm_graph
	lane      *Lane
	model     *PagedModel
	signature []int64
	epoch     int
	placing   int // the model's, at the capture
	nodes     int64
}

// Capture records a call on a GPU without running it. The lane must have run the same signature with Interpret set, so
// that libraries have made their plans. It fails if the method reads a tensor's value on the host. Other lanes can
// only replay meanwhile.
func (l *Lane) Capture(call Call) (*Graph, error) {
	g := &Graph{lane: l, model: call.Model}
	_, err := l.submit(context.Background(), call, true, func(j *job, method int, options C.tm_options, usage *Usage) (*C.tm_result, error) {
		switch reason := call.Model.info.Methods[method].NoReplay; {
		case !l.device.IsCUDA():
			return nil, fmt.Errorf("%w: graphs need a GPU", ErrNoDevice)
		case reason != "":
			return nil, fmt.Errorf("%w: %s cannot be replayed: %s", ErrArgument, call.Method, reason)
		case j.staged < 0:
			return nil, ErrNotStaged
		}
		var (
			handle *C.tm_graph
			used   C.tm_usage
			nodes  C.int64_t
		)
		options.staged = C.int64_t(j.staged)
		err := check(C.tm_graph_capture(l.handle, call.Model.handle, C.int64_t(method), j.values, &options, &used, &handle, &nodes))
		*usage, g.handle, g.nodes, g.epoch = usageOf(used), handle, int64(nodes), graphEpoch
		g.placing = call.Model.placing
		return nil, err
	})
	if err != nil {
		return nil, err
	}
	g.signature, g.life = call.Arguments.words, newLifetime("graph")
	return g, nil
}

// DriverBytes estimates the GPU memory that the driver holds for the graph. Its activations are in [Stats.GraphPools].
func (g *Graph) DriverBytes() int64 { return g.nodes * graphNodeBytes }

// Replay runs the graph on arguments of the captured signature. It needs nothing of the lane's thread, so it runs on
// the caller's, and ctx can end only the wait for the lane.
func (g *Graph) Replay(ctx context.Context, arguments *Arguments) (any, error) {
	held := make(uses, 0, 3)
	defer held.done()
	if err := held.add(g.life); err != nil {
		return nil, err
	}
	if arguments == nil || !slices.Equal(arguments.words, g.signature) {
		return nil, fmt.Errorf("%w: the graph was captured for another signature", ErrArgument)
	}
	if err := g.model.enter(&held); err != nil {
		return nil, err
	}
	defer g.model.leave()
	if err := g.lane.enter(ctx, &held, nil); err != nil {
		return nil, err
	}
	defer g.lane.leave()
	if g.epoch != graphEpoch || g.placing != g.model.placing {
		return nil, ErrStaleGraph
	}
	arguments.stage(g.lane.staging.bytes, func(int, []byte) {})
	var values C.tm_values
	if err := check(C.tm_graph_replay(g.handle, &values)); err != nil {
		return nil, err
	}
	return g.lane.device.readValues(&values)
}

// Close frees the graph. The lane's pool of activations goes back to the allocator with its last graph.
func (g *Graph) Close() error {
	return g.life.close(func() error { return check(C.tm_graph_free(g.handle)) })
}

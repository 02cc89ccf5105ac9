package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"fmt"
	"sync"
	"time"
	"unsafe"
)

// An EventKind says what an allocator did.
type EventKind string

// The kinds of event.
const (
	EventAlloc        EventKind = "alloc"
	EventFree         EventKind = "free"
	EventSegmentAlloc EventKind = "segment_alloc" // it took memory from the driver or the kernel
	EventSegmentFree  EventKind = "segment_free"
	EventOutOfMemory  EventKind = "out_of_memory" // it refused a request, though a library may go on without it
)

var eventKinds = [...]EventKind{
	C.TM_ALLOC: EventAlloc, C.TM_FREE: EventFree, C.TM_REFUSAL: EventOutOfMemory,
	C.TM_SEGMENT_ALLOC: EventSegmentAlloc, C.TM_SEGMENT_FREE: EventSegmentFree,
}

// A Purpose says what memory was asked for.
type Purpose string

// The purposes. Workspace and scratch are told from the others only on a GPU, and only with [TraceOptions.Sites].
const (
	PurposeOperator  Purpose = "operator"  // a tensor that a call made: an activation or a result
	PurposeArgument  Purpose = "argument"  // an upload
	PurposeWeights   Purpose = "weights"   // a model's load, or the swap-in of its state
	PurposeWorkspace Purpose = "workspace" // cuBLAS's, which stays until [Device.ReleaseWorkspaces]
	PurposeScratch   Purpose = "scratch"   // no tensor, and freed within its operator, as cuDNN's workspace is
	PurposeBackward  Purpose = "backward"  // gradients, and what autograd needs on the way
	PurposeOptimizer Purpose = "optimizer" // its state and its temporaries
)

var purposes = [...]Purpose{
	C.TM_FOR_OPERATOR: PurposeOperator, C.TM_FOR_ARGUMENT: PurposeArgument, C.TM_FOR_WEIGHTS: PurposeWeights,
	C.TM_FOR_WORKSPACE: PurposeWorkspace, C.TM_FOR_SCRATCH: PurposeScratch,
	C.TM_FOR_BACKWARD: PurposeBackward, C.TM_FOR_STEP: PurposeOptimizer,
}

// An Event is one action of a device's allocator. Paged weights lie outside it, and a graph's replay allocates nothing.
type Event struct {
	Kind      EventKind
	Address   uint64 // 0 for a refusal
	Requested int64
	// Bytes is by how much the event moves [Stats.Allocated] or, for a segment, [Stats.Reserved].
	Bytes  int64
	Time   time.Time
	Stream uint64
	Pool   uint64 // 0 unless the memory belongs to captured graphs

	// Only allocations and refusals have these two. Site is nil outside a model's code and autograd.
	Purpose Purpose
	Site    *Site
}

// TraceOptions say what a [Trace] records.
type TraceOptions struct {
	// Sites finds the operator, module and source line behind each allocation.
	Sites bool
	// Capacity is the most events kept between two drains. The default is 1<<20, which can take 56 MiB.
	Capacity int
}

// A Trace records all that a device's allocator does, on any thread. Several may run at once.
type Trace struct {
	life   *lifetime
	handle *C.tm_trace

	mu      sync.Mutex
	dropped int64
}

// StartTrace starts a trace. Close it when done.
func (d *Device) StartTrace(options TraceOptions) (*Trace, error) {
	if options.Capacity < 0 {
		return nil, fmt.Errorf("%w: a trace's capacity cannot be negative", ErrArgument)
	}
	var handle *C.tm_trace
	capacity := C.int64_t(cmp.Or(options.Capacity, 1<<20))
	if err := check(C.tm_trace_start(d.index, cBool(options.Sites), capacity, &handle)); err != nil {
		return nil, err
	}
	return &Trace{life: newLifetime("trace"), handle: handle}, nil
}

// Drain gives the events since the last drain, in order. A closed trace has none.
func (t *Trace) Drain() []Event {
	if t.life.use() != nil {
		return nil
	}
	defer t.life.done()
	t.mu.Lock()
	defer t.mu.Unlock()
	var (
		first          *C.tm_event
		count, dropped C.int64_t
	)
	_ = check(C.tm_trace_drain(t.handle, &first, &count, &dropped)) // it only swaps two buffers
	t.dropped += int64(dropped)
	events := make([]Event, count)
	for i, c := range unsafe.Slice(first, count) {
		events[i] = Event{
			Kind: eventKinds[c.kind], Address: uint64(c.address), Requested: int64(c.requested), Bytes: int64(c.bytes),
			Time: time.Unix(0, int64(c.unix_nanoseconds)), Stream: uint64(c.stream), Pool: uint64(c.pool),
		}
		if c.kind == C.TM_ALLOC || c.kind == C.TM_REFUSAL {
			events[i].Purpose, events[i].Site = purposes[c.purpose], siteOf(int32(c.site))
		}
	}
	return events
}

// Dropped counts the events that the drains so far have missed because the buffer was full.
func (t *Trace) Dropped() int64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.dropped
}

// Close stops the trace, and discards what was not drained.
func (t *Trace) Close() error {
	if t == nil {
		return nil
	}
	return t.life.close(func() error { return check(C.tm_trace_free(t.handle)) })
}

package oip

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/manager/oip/pb"
	"github.com/torchmem/torchmem/torchbind"
)

// maxDelay keeps max_queue_delay_microseconds from overflowing.
const maxDelay = 24 * time.Hour

// A batcher joins one version's calls along their first dimension.
//
// A batch is due when the delay has passed or it has a preferred size. It then waits for the batch before it to end,
// and takes in more calls meanwhile. A full batch waits for nothing, so a busy model can use several lanes.
type batcher struct {
	run       func(context.Context, call) ([]Tensor, error)
	logger    *slog.Logger
	delay     time.Duration
	maxRows   int64
	fullRows  int64 // the largest preferred size, or else maxRows
	preferred []int32
	maxQueue  int
	turn      chan struct{}
	// inseparable is set once the model has given an output that lacks the batch dimension.
	inseparable atomic.Bool

	mu      sync.Mutex
	open    map[string]*batch // by the inputs' names, datatypes and other dimensions
	waiting int               // calls in open batches
}

type batch struct {
	key       string
	members   []*member // fixed once it is no longer open
	rows      int64
	present   int // members whose callers still wait
	due, full chan struct{}
	cancel    context.CancelFunc
	done      chan struct{}
}

type member struct {
	call
	outputs []Tensor
	err     error
	alone   bool // the batch gave it no answer
}

func newBatcher(config *pb.ModelConfig, maxQueue int, logger *slog.Logger, run func(context.Context, call) ([]Tensor, error)) *batcher {
	settings := config.GetDynamicBatching()
	b := &batcher{
		run: run, logger: logger, preferred: settings.PreferredBatchSize, maxQueue: maxQueue,
		delay:   time.Duration(min(settings.MaxQueueDelayMicroseconds, uint64(maxDelay.Microseconds()))) * time.Microsecond,
		maxRows: int64(config.MaxBatchSize), fullRows: int64(config.MaxBatchSize),
		turn: make(chan struct{}, 1), open: map[string]*batch{},
	}
	if len(b.preferred) > 0 {
		b.fullRows = int64(slices.Max(b.preferred))
	}
	if size := settings.DefaultQueuePolicy.GetMaxQueueSize(); size > 0 {
		b.maxQueue = min(maxQueue, int(size))
	}
	return b
}

func (b *batcher) submit(ctx context.Context, c call) ([]Tensor, error) {
	if b.inseparable.Load() {
		return b.run(ctx, c)
	}
	m := &member{call: c}
	joined, err := b.join(m)
	if err != nil {
		return nil, err
	}
	select {
	case <-joined.done:
	case <-ctx.Done():
		b.leave(joined, m)
		return nil, ctx.Err()
	}
	if m.alone {
		return b.run(ctx, c)
	}
	return m.outputs, m.err
}

func (b *batcher) join(m *member) (*batch, error) {
	var key []byte
	for _, in := range m.inputs {
		key = fmt.Appendf(key, "%q%s%d", in.Name, in.Datatype, in.Shape[1:])
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.waiting >= b.maxQueue {
		return nil, fmt.Errorf("%w: %d for a batch", manager.ErrQueueFull, b.waiting)
	}
	next := b.open[string(key)]
	if next != nil && next.rows+m.rows > b.maxRows {
		b.seal(next)
		next = nil
	}
	if next == nil {
		ctx, cancel := context.WithCancel(context.Background())
		next = &batch{key: string(key), cancel: cancel, due: make(chan struct{}, 1), full: make(chan struct{}), done: make(chan struct{})}
		b.open[next.key] = next
		go b.dispatch(ctx, next)
	}
	next.members, next.rows = append(next.members, m), next.rows+m.rows
	next.present++
	b.waiting++
	if next.rows >= b.fullRows {
		b.seal(next)
	} else if slices.Contains(b.preferred, int32(next.rows)) && len(next.due) == 0 {
		next.due <- struct{}{}
	}
	return next, nil
}

// seal closes a batch to more calls. b.mu is held.
func (b *batcher) seal(sealed *batch) {
	if b.open[sealed.key] == sealed {
		delete(b.open, sealed.key)
		b.waiting -= len(sealed.members)
		close(sealed.full)
	}
}

// leave takes out a call whose context has ended. A batch that nobody waits for is cancelled.
func (b *batcher) leave(left *batch, m *member) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open[left.key] == left {
		left.members = slices.DeleteFunc(left.members, func(other *member) bool { return other == m })
		left.rows -= m.rows
		b.waiting--
	}
	if left.present--; left.present == 0 {
		left.cancel()
		b.seal(left)
	}
}

func (b *batcher) dispatch(ctx context.Context, next *batch) {
	defer close(next.done)
	defer next.cancel()
	select {
	case <-time.After(b.delay):
	case <-next.due:
	case <-next.full:
	}
	select {
	case b.turn <- struct{}{}:
		defer func() { <-b.turn }()
	case <-next.full:
	}
	b.mu.Lock()
	b.seal(next)
	b.mu.Unlock()
	if ctx.Err() == nil {
		b.execute(ctx, next)
	}
}

// execute answers a batch's members. If one of them may be to blame for a failure, each is left to run alone.
func (b *batcher) execute(ctx context.Context, next *batch) {
	if m := next.members[0]; len(next.members) == 1 {
		m.outputs, m.err = b.run(ctx, m.call)
		return
	}
	outputs, err := b.run(ctx, next.joined())
	alone := err != nil && !isAny(err, manager.ErrQueueFull, manager.ErrClosed, torchbind.ErrDeviceLost, torchbind.ErrChanged)
	for _, t := range outputs {
		if len(t.Shape) == 0 || t.Shape[0] != next.rows {
			if alone = true; !b.inseparable.Swap(true) {
				b.logger.Warn("dynamic_batching is not honoured, because an output lacks the batch dimension", "output", t.Name)
			}
		}
	}
	for _, m := range next.members {
		if m.alone, m.err = alone, err; alone {
			continue
		}
		for i, rest := range outputs {
			part := rest
			part.Shape = append([]int64{m.rows}, rest.Shape[1:]...)
			size := rest.span(int(elements(part.Shape)))
			part.Data, outputs[i].Data = rest.Data[:size:size], rest.Data[size:]
			m.outputs = append(m.outputs, part)
		}
	}
}

func (next *batch) joined() call {
	c := call{inputs: slices.Clone(next.members[0].inputs), rows: next.rows}
	parts := make([][]byte, len(next.members))
	for i := range c.inputs {
		for j, m := range next.members {
			parts[j] = m.inputs[i].Data
		}
		c.inputs[i].Shape = append([]int64{next.rows}, c.inputs[i].Shape[1:]...)
		c.inputs[i].Data = slices.Concat(parts...)
	}
	return c
}

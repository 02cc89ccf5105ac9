package torchbind

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"math/bits"
	"sync/atomic"
	"unsafe"
)

const (
	// minStride keeps a small model's copies few: queueing each delays the launch of its graph by about 6 microseconds.
	minStride = 4 << 20
	// maxFences bounds the waits in a graph, which cost a microsecond each, even when the weights are there.
	maxFences = 64
	// minSlab is the least that is mapped at once. Its copy takes longer than mapping the next.
	minSlab = 32 << 20
)

// gpuRange holds weights on a GPU. A fence follows each stride of bytes, so that a call can start on the first.
type gpuRange struct {
	program *program
	used    int64 // bytes of weights
	total   int64 // the same in whole pages
	// fixed means that the addresses are reserved for life. If not, each fill allocates a block and moves the tensors.
	fixed  bool
	poison bool
	stride int64
	fences []*C.tm_fence

	base C.uint64_t
	// Memory lies behind the bytes from first to mapped. first is past the tables while they stay on the host.
	first, mapped int64
	tables        *hostMemory  // where they stay, or nil
	queued        atomic.Int64 // where the last copy ends
}

func newGPURange(p *program, size int64, options PagingOptions) (*gpuRange, error) {
	d := p.device
	r := &gpuRange{
		program: p, used: size, total: roundUp(size, max(d.pageBytes, hugePage)),
		fixed:  d.pageBytes > 0 && !options.MovableWeights,
		poison: options.Poison,
		stride: max(minStride, d.pageBytes, 1<<bits.Len64(uint64(size/maxFences))),
	}
	if r.fixed && size > 0 {
		var base C.uint64_t
		if err := check(C.tm_range_reserve(d.index, C.int64_t(r.total), &base)); err != nil {
			return nil, err
		}
		r.base = base
	}
	for range roundUp(size, r.stride) / r.stride {
		var fence *C.tm_fence
		if err := check(C.tm_fence_new(d.index, &fence)); err != nil {
			return nil, errors.Join(err, r.free())
		}
		r.fences = append(r.fences, fence)
		// Calls wait for every fence, even if no copy comes before it.
		if err := r.record(fence); err != nil {
			return nil, errors.Join(err, r.free())
		}
	}
	if err := r.bind(); err != nil {
		return nil, errors.Join(err, r.free())
	}
	return r, nil
}

func (r *gpuRange) bind() error {
	tableBase := r.base
	if r.tables != nil {
		tableBase = r.tables.onDevice
	}
	return check(C.tm_model_bind(r.program.handle, r.base, tableBase))
}

// tablePages is the start of the range that holds nothing but tables.
func (r *gpuRange) tablePages() int64 {
	if !r.fixed {
		return 0
	}
	page := max(r.program.device.pageBytes, hugePage)
	return r.program.info.TableBytes / page * page
}

// placeTables makes calls read the tables in a host copy or, with nil, in the range, which must be empty.
func (r *gpuRange) placeTables(host *hostMemory) error {
	if r.tables, r.first = host, 0; host != nil {
		r.first = r.tablePages()
	}
	r.mapped = r.first
	return r.bind()
}

func (r *gpuRange) size() int64 { return r.total - r.first }

// step is the size of each mapping but the last.
func (r *gpuRange) step() int64 { return max(minSlab, r.stride) }

// slab is the size of the mapping that starts at an offset.
func (r *gpuRange) slab(at int64) int64 { return min(r.step(), r.total-at) }

// back makes sure that memory lies behind the first end bytes.
func (r *gpuRange) back(end int64) error {
	device := r.program.device.index
	for r.mapped < end {
		size := r.slab(r.mapped)
		if r.fixed {
			if err := check(C.tm_pages_map(device, r.base+C.uint64_t(r.mapped), C.int64_t(size))); err != nil {
				return err
			}
		} else {
			var base C.uint64_t
			if err := check(C.tm_block_allocate(device, C.int64_t(r.total), &base)); err != nil {
				return err
			}
			r.base, size = base, r.total
		}
		r.mapped += size
		if err := r.spoil(r.mapped-size, size); err != nil {
			return err
		}
	}
	return nil
}

func (r *gpuRange) spoil(at, size int64) error {
	if !r.poison {
		return nil
	}
	return check(C.tm_fill(r.program.device.index, r.base+C.uint64_t(at), poisonByte, C.int64_t(size)))
}

func (r *gpuRange) copyIn(at int64, data []byte) error {
	return check(C.tm_copy_in(r.program.device.index, r.base+C.uint64_t(at), unsafe.Pointer(&data[0]), C.int64_t(len(data))))
}

func (r *gpuRange) fill(ctx context.Context, from *source, host *hostMemory) (err error) {
	if host != nil {
		err = r.queue(host, r.used)
	} else {
		err = r.stream(ctx, from)
	}
	if err != nil {
		return r.abandon(err)
	}
	if r.fixed {
		return nil
	}
	return r.bind()
}

// extend is fill for the next bytes alone, which are whole steps.
func (r *gpuRange) extend(host *hostMemory, bytes int64) error {
	if err := cmp.Or(r.queue(host, r.mapped+bytes), r.fenceAll()); err != nil {
		return r.abandon(err)
	}
	return nil
}

func (r *gpuRange) abandon(err error) error { return errors.Join(err, r.fenceAll(), r.trim(0)) }

// queue starts the copies of what is missing before an offset.
func (r *gpuRange) queue(host *hostMemory, to int64) error {
	for at := r.mapped; at < to; {
		i := at / r.stride
		end := min((i+1)*r.stride, to)
		if err := r.back(end); err != nil {
			return err
		}
		if err := cmp.Or(host.send(r.base, at, end), r.record(r.fences[i])); err != nil {
			return err
		}
		at = end
	}
	r.queued.Store(to)
	return nil
}

// stream copies all the weights from the file. They have arrived when it returns.
func (r *gpuRange) stream(ctx context.Context, from *source) error {
	if err := r.back(r.used); err != nil {
		return err
	}
	// A chunk's buffer is reused as soon as we return.
	return from.stream(ctx, func(at int64, chunk []byte) error { return cmp.Or(r.copyIn(at, chunk), r.fenceAll(), r.wait()) })
}

func (r *gpuRange) record(fence *C.tm_fence) error {
	return check(C.tm_fence_record(r.program.device.index, fence))
}

// fenceAll makes wait cover all that has been queued.
func (r *gpuRange) fenceAll() error {
	if len(r.fences) == 0 {
		return nil
	}
	return r.record(r.fences[len(r.fences)-1])
}

func (r *gpuRange) wait() error { return r.waitFor(r.used) }

// waitFor returns when the bytes before an offset have arrived.
func (r *gpuRange) waitFor(end int64) error {
	if end <= 0 {
		return nil
	}
	return check(C.tm_fence_wait(r.program.device.index, r.fences[(end-1)/r.stride]))
}

func (r *gpuRange) trim(keep int64) error {
	device, from, to := r.program.device.index, r.first+keep, r.mapped
	if from >= to {
		return nil
	}
	r.mapped = from
	var err error
	if r.poison {
		err = errors.Join(r.spoil(from, to-from), r.fenceAll())
	}
	err = errors.Join(err, r.wait()) // a call can end before weights that it never reads have arrived
	if !r.fixed {
		return cmp.Or(err, check(C.tm_block_free(device, r.base)))
	}
	for at := from; at < to; at += r.slab(at) {
		err = cmp.Or(err, check(C.tm_pages_unmap(device, r.base+C.uint64_t(at), C.int64_t(r.slab(at)))))
	}
	return err
}

func (r *gpuRange) free() (err error) {
	for _, fence := range r.fences {
		err = errors.Join(err, check(C.tm_fence_free(fence)))
	}
	if r.fixed && r.used > 0 {
		err = errors.Join(err, check(C.tm_range_free(r.program.device.index, r.base, C.int64_t(r.total))))
	}
	return err
}

package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"time"
	"unsafe"
)

// A Reference is a model as stock libtorch loads and runs it, with none of this package's checks and rewriting. It is
// the yardstick for tests and benchmarks.
type Reference struct {
	life   *lifetime
	lane   *Lane
	handle *C.tm_reference
}

// LoadReference calls torch::jit::load.
func (d *Device) LoadReference(path string) (*Reference, error) {
	lane, err := d.sharedLane()
	if err != nil {
		return nil, err
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var handle *C.tm_reference
	_, err = lane.run(context.Background(), &job{arguments: noArguments, run: func(*job) (*C.tm_result, error) {
		return nil, check(C.tm_reference_load(lane.handle, name, &handle))
	}})
	if err != nil {
		return nil, err
	}
	return &Reference{newLifetime("reference " + path), lane, handle}, nil
}

var noArguments = &Arguments{words: []int64{0}}

func (r *Reference) do(arguments *Arguments, run func(*job) (*C.tm_result, error)) (any, error) {
	j := &job{arguments: arguments, run: run}
	if err := j.held.add(r.life); err != nil {
		return nil, err
	}
	return r.lane.run(context.Background(), j)
}

// Move calls Module::to, for the device or for the CPU.
func (r *Reference) Move(toDevice bool) error {
	_, err := r.do(noArguments, func(*job) (*C.tm_result, error) {
		return nil, check(C.tm_reference_move(r.lane.handle, r.handle, cBool(toDevice)))
	})
	return err
}

// Call runs forward, and times it in C++ from host input to host output. libtorch fixes the executor at the first call.
func (r *Reference) Call(executor Executor, args ...any) (any, time.Duration, error) {
	arguments, err := NewArguments(args...)
	if err != nil {
		return nil, 0, err
	}
	var took C.int64_t
	out, err := r.do(arguments, func(j *job) (result *C.tm_result, err error) {
		err = check(C.tm_reference_call(r.lane.handle, r.handle, j.values, cBool(executor == Profiling), &took, &result))
		return result, err
	})
	return out, time.Duration(took), err
}

// Close frees the model.
func (r *Reference) Close() error {
	return r.life.close(func() error { return check(C.tm_reference_free(r.handle)) })
}

// TimeCopy times one bare copy of size bytes to the device, rounds times: on a GPU from pinned memory, which no swap-in
// can beat, and on the CPU from memory to memory.
func (d *Device) TimeCopy(size int64, rounds int) (times []time.Duration, err error) {
	size = max(size, 1)
	from, err := newHostMemory(size)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, from.free()) }()
	clear(from.bytes)
	var once func() error
	if d.IsCUDA() {
		var (
			to    C.uint64_t
			fence *C.tm_fence
		)
		if err := errors.Join(from.pin(d), check(C.tm_fence_new(d.index, &fence))); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, check(C.tm_fence_free(fence))) }()
		if err := check(C.tm_block_allocate(d.index, C.int64_t(size), &to)); err != nil {
			return nil, err
		}
		defer func() { err = errors.Join(err, check(C.tm_block_free(d.index, to))) }()
		once = func() error {
			return errors.Join(check(C.tm_copy_in(d.index, to, unsafe.Pointer(&from.bytes[0]), C.int64_t(size))),
				check(C.tm_fence_record(d.index, fence)), check(C.tm_fence_wait(d.index, fence)))
		}
	} else {
		to := make([]byte, size)
		once = func() error { copy(to, from.bytes); return nil }
	}
	for range rounds + 1 {
		start := time.Now()
		if err := once(); err != nil {
			return nil, err
		}
		times = append(times, time.Since(start))
	}
	return times[1:], nil // the first faults pages in
}

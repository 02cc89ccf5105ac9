package torchbind

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"unsafe"
)

// A weightRange is the memory on a device that a model's read-only weights occupy while it is resident.
type weightRange interface {
	// size is what it takes while filled.
	size() int64
	// fill brings the missing weights in, from host if that is not nil. Copies from host may still be running when it returns.
	// After a failure, the range is empty.
	fill(ctx context.Context, from *source, host *hostMemory) error
	// wait returns when the copies have ended.
	wait() error
	// trim gives back the memory past the first keep bytes. No call may be running.
	trim(keep int64) error
	// free gives the addresses of an empty range back.
	free() error
}

// poisonByte makes NaN of every floating-point type, and -1 of every signed one.
const poisonByte = 0xff

// cpuRange holds weights in a mapping whose pages are dropped on eviction, and read from the file again.
type cpuRange struct {
	memory *hostMemory
	poison bool
	kept   int64   // bytes at its start that are as the last fill left them
	seams  []int64 // in order; see Note [Handing pages over]
}

func newCPURange(p *program, size int64, poison bool) (weightRange, error) {
	memory, err := newHostMemory(size)
	if err != nil {
		return nil, err
	}
	base := C.uint64_t(uintptr(unsafe.Pointer(unsafe.SliceData(memory.bytes))))
	if err := check(C.tm_model_bind(p.handle, base, base)); err != nil {
		return nil, errors.Join(err, memory.free())
	}
	return &cpuRange{memory: memory, poison: poison}, nil
}

func (r *cpuRange) size() int64 { return int64(len(r.memory.bytes)) }
func (r *cpuRange) wait() error { return nil }

func (r *cpuRange) free() error {
	seamCount.Add(-int64(len(r.seams)))
	r.seams = nil
	return r.memory.free()
}

func (r *cpuRange) trim(keep int64) error {
	r.kept = min(r.kept, keep)
	defer r.mend(keep)
	return r.memory.discard(keep)
}

func (r *cpuRange) fill(ctx context.Context, from *source, _ *hostMemory) error {
	if all := r.memory.bytes[r.kept:]; r.poison && len(all) > 0 {
		all[0] = poisonByte
		for n := 1; n < len(all); n *= 2 {
			copy(all[n:], all[:n])
		}
	}
	if err := from.read(ctx, r.memory.bytes, r.kept); err != nil {
		return errors.Join(err, r.trim(0))
	}
	r.kept = r.size()
	return nil
}

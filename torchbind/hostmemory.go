package torchbind

// #include "bridge.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// hugePage is the size of a transparent huge page. They make filling several times faster, and pinning over ten times.
const hugePage = 2 << 20

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// hostMemory is an anonymous mapping, outside the Go heap. The zero value is empty.
type hostMemory struct {
	mapping  []byte
	bytes    []byte
	pinnedOn *Device
	onDevice C.uint64_t // where that device's kernels see it
	folded   []int      // by page, what fold.Page.Fold gave
}

func hostSize(size int64) int64 { return roundUp(size, int64(os.Getpagesize())) }

// newHostMemory reserves addresses. Pages are taken as they are written.
func newHostMemory(size int64) (*hostMemory, error) {
	size = hostSize(size)
	mapping, err := unix.Mmap(-1, 0, int(size+hugePage), readWrite, anonymous)
	if err != nil {
		return nil, fmt.Errorf("%w: mapping %d bytes of host memory: %w", ErrOutOfMemory, size, err)
	}
	start := int64(-uintptr(unsafe.Pointer(&mapping[0])) % hugePage)
	// Both are hints. The second keeps a kernel that uses huge pages everywhere from rounding our size up.
	whole := start + size/hugePage*hugePage
	_ = unix.Madvise(mapping[start:whole], unix.MADV_HUGEPAGE)
	_ = unix.Madvise(mapping[whole:], unix.MADV_NOHUGEPAGE)
	return &hostMemory{mapping: mapping, bytes: mapping[start : start+size : start+size]}, nil
}

// newPinnedMemory gives zeroed memory that is pinned for a GPU.
func newPinnedMemory(d *Device, size int64) (*hostMemory, error) {
	h, err := newHostMemory(size)
	if err != nil {
		return nil, err
	}
	h.touch()
	if err := h.pin(d); err != nil {
		return nil, errors.Join(err, h.free())
	}
	return h, nil
}

// touch takes the pages. Pinning them is then many times faster than if the driver faults them in.
func (h *hostMemory) touch() {
	inParallel(len(h.bytes), func(from, to int) {
		for page := range slices.Chunk(h.bytes[from:to], os.Getpagesize()) {
			page[0] = 0
		}
	})
}

// copyInParallel is copy. One core takes 2 ms for a batch of 32 images, and the GPU may be idle meanwhile.
func copyInParallel(into, data []byte) int {
	size := min(len(into), len(data))
	if size <= stretchBytes {
		return copy(into, data)
	}
	inParallel(size, func(from, to int) { copy(into[from:to], data[from:to]) })
	return size
}

const stretchBytes = 2 * hugePage

// inParallel covers so many bytes in stretches, on as many cores as it takes to saturate memory.
func inParallel(size int, work func(from, to int)) {
	const maxWorkers = 16
	var workers errgroup.Group
	workers.SetLimit(min(runtime.GOMAXPROCS(0), maxWorkers))
	for from := 0; from < size; from += stretchBytes {
		workers.Go(func() error {
			work(from, min(from+stretchBytes, size))
			return nil
		})
	}
	_ = workers.Wait()
}

func (h *hostMemory) pin(d *Device) error {
	var mapped C.uint64_t
	if err := check(C.tm_host_pin(d.index, unsafe.Pointer(&h.bytes[0]), C.int64_t(len(h.bytes)), &mapped)); err != nil {
		return fmt.Errorf("pinning %d bytes of host memory: %w", len(h.bytes), err)
	}
	h.pinnedOn, h.onDevice = d, mapped
	d.pinned.Add(int64(len(h.bytes)))
	return nil
}

// discard gives back the pages from an offset on, and keeps the addresses.
func (h *hostMemory) discard(from int64) error {
	return unix.Madvise(h.bytes[from:], unix.MADV_DONTNEED)
}

func (h *hostMemory) free() (err error) {
	if h.mapping == nil {
		return nil
	}
	if d := h.pinnedOn; d != nil {
		capturing.RLock() // unpinning may synchronise the device, which a capture forbids
		err = check(C.tm_host_unpin(d.index, unsafe.Pointer(&h.bytes[0])))
		capturing.RUnlock()
		d.pinned.Add(-int64(len(h.bytes)))
	}
	err = errors.Join(err, unix.Munmap(h.mapping))
	*h = hostMemory{}
	return err
}

package torchbind

import (
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Note [Handing pages over]. The system zeroes each page that it gives out, which takes a third or more of a swap-in on the
// CPU. So a model that is evicted for another moves its pages into the other's range, where the file is read over them.
//
// Each run of pages that moves becomes a mapping of its own, and one move cannot span two. So a range records its seams,
// where one mapping may end and the next begin. Short runs are freed instead of moved, which keeps them from splitting
// for ever, and what a trim empties becomes one mapping again.

const (
	leastRun = 8 * hugePage
	// maxSeams is an eighth of the mappings that Linux allows a process by default. Past it, nothing is handed over.
	maxSeams = 8192
)

var seamCount atomic.Int64 // of all ranges

// TrimFor is [PagedModel.Trim] on the CPU, to make room for a model that is not resident. Pages that it lacks go to it
// instead of to the system, which makes its next swap-in faster. TrimFor says how many bytes did; they count as its own
// until it is trimmed. Before Linux 5.7 none do. It must not run beside a TrimFor in the other direction.
func (m *PagedModel) TrimFor(keep int64, successor *PagedModel) (given int64, err error) {
	if m.device.IsCUDA() || successor.device.IsCUDA() || successor == m {
		return 0, fmt.Errorf("%w: pages can go only from one model on the CPU to another", ErrArgument)
	}
	err = m.trim(keep, func(keep int64) (err error) {
		closed := successor.move(func() error {
			if !successor.resident && successor.fixed.Step > 0 {
				into := successor.weights.(*cpuRange)
				room := (into.size()-1)/hugePage*hugePage - successor.held // only a resident model holds all of its range
				given = m.weights.(*cpuRange).give(keep, m.held, into, successor.held, room)
			}
			err = m.unmap(keep)
			successor.hold(successor.held + given) // last, or the device would count the pages twice meanwhile
			return nil
		})
		if closed != nil {
			return m.unmap(keep)
		}
		return err
	})
	return given, err
}

// give moves at most room bytes of the huge pages between from and to into another range, side by side from at.
func (r *cpuRange) give(from, to int64, into *cpuRange, at, room int64) (given int64) {
	to = to / hugePage * hugePage
	for _, seam := range append(slices.Clone(r.seams), to) {
		end := min(seam, to)
		if size := min(end-from, room-given); size >= leastRun && seamCount.Load() < maxSeams {
			into.addSeam(at + given)
			into.addSeam(at + given + size)
			if !movePages(into.memory.bytes[at+given:][:size], r.memory.bytes[from:][:size]) {
				break
			}
			given += size
		}
		from = max(from, end)
	}
	return given
}

func (r *cpuRange) addSeam(at int64) {
	if place, found := slices.BinarySearch(r.seams, at); !found && at > 0 {
		r.seams = slices.Insert(r.seams, place, at)
		seamCount.Add(1)
	}
}

// mend makes one mapping of the empty huge pages from an offset on.
func (r *cpuRange) mend(from int64) {
	place, _ := slices.BinarySearch(r.seams, from+1)
	if place == len(r.seams) {
		return
	}
	empty := r.memory.bytes[from : r.size()/hugePage*hugePage]
	if mapAgain(empty, unix.MAP_FIXED) || mapAgain(empty, unix.MAP_FIXED_NOREPLACE) {
		seamCount.Add(int64(place - len(r.seams)))
		r.seams = r.seams[:place]
		r.addSeam(from)
	}
}

// movePages leaves both stretches mapped, since another thread could be given the addresses of one that was not. If it
// fails, the pages may be gone.
//
// A move that keeps its source mapped can pass a limit on the process's memory, and finds that out only after it has
// unmapped its destination. So that move goes to free addresses, and a second, which takes no more memory, goes on from there.
func movePages(into, from []byte) bool {
	spare, err := newHostMemory(int64(len(from)))
	if err != nil {
		return false
	}
	aligned, size := unsafe.Pointer(&spare.bytes[0]), uintptr(len(from)) // a hint, so that huge pages are not split
	if spare.free() != nil {
		return false
	}
	halfway, err := unix.MremapPtr(unsafe.Pointer(&from[0]), size, aligned, size, unix.MREMAP_MAYMOVE|unix.MREMAP_DONTUNMAP)
	if err != nil {
		return false
	}
	if _, err = unix.MremapPtr(halfway, size, unsafe.Pointer(&into[0]), size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED); err != nil {
		mapAgain(into, unix.MAP_FIXED_NOREPLACE)
		_ = unix.MunmapPtr(halfway, size)
	}
	return err == nil
}

// mapAgain puts an empty mapping of huge pages in a stretch's place. With MAP_FIXED_NOREPLACE it only fills the hole that
// a failed call may have left.
func mapAgain(stretch []byte, how int) bool {
	if _, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&stretch[0]), uintptr(len(stretch)), readWrite, anonymous|how); err != nil {
		return false
	}
	_ = unix.Madvise(stretch, unix.MADV_HUGEPAGE)
	return true
}

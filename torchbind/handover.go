package torchbind

import (
	"fmt"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Note [Handing pages over]. The system zeroes each page that it gives out, which takes a third or more of a swap-in on the
// CPU. So a model that is evicted for another moves its pages into the other's range, where the file is read over them.
//
// Each run of pages that moves becomes a mapping of its own, and a process may have only about 65,000. So a range records
// its seams, where one mapping may end and the next begin. Short runs are freed instead of moved, and what a trim empties
// becomes one mapping again.

// leastRun keeps a budget of 256 GiB within half of the mappings that a process may have.
const leastRun = 8 * hugePage

// TrimFor is [PagedModel.Trim] on the CPU, to make room for a model that is not resident. Pages that it lacks go to it
// instead of to the system, which makes its next swap-in faster. TrimFor says how many bytes did; they count as its own
// until it is trimmed. Before Linux 5.7 none do. It must not run beside a TrimFor in the other direction.
func (m *PagedModel) TrimFor(keep int64, successor *PagedModel) (given int64, err error) {
	if m.device.IsCUDA() || successor.device.IsCUDA() || successor == m {
		return 0, fmt.Errorf("%w: pages can go only from one model on the CPU to another", ErrArgument)
	}
	err = m.trim(keep, func() {
		_ = successor.move(func() error { // one that is closed needs no pages
			if successor.resident || successor.fixed.Step == 0 {
				return nil
			}
			into := successor.weights.(*cpuRange)
			room := (into.size()-1)/hugePage*hugePage - successor.held
			given = m.weights.(*cpuRange).give(keep, m.held, into, successor.held, room)
			successor.hold(successor.held + given)
			return nil
		})
	})
	return given, err
}

// give moves at most room bytes of the huge pages between from and to into another range, side by side from at.
func (r *cpuRange) give(from, to int64, into *cpuRange, at, room int64) (given int64) {
	to = to / hugePage * hugePage
	for _, seam := range append(slices.Clone(r.seams), to) {
		end := min(seam, to)
		if size := min(end-from, room-given); size >= leastRun {
			// The source stays mapped, or another thread could be given its addresses.
			if _, err := unix.MremapPtr(r.memory.at(from), uintptr(size), into.memory.at(at+given), uintptr(size),
				unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED|unix.MREMAP_DONTUNMAP); err != nil {
				break
			}
			into.addSeam(at + given)
			given += size
			into.addSeam(at + given)
		}
		from = max(from, end)
	}
	return given
}

func (r *cpuRange) addSeam(at int64) {
	if place, found := slices.BinarySearch(r.seams, at); !found {
		r.seams = slices.Insert(r.seams, place, at)
	}
}

// mend makes one mapping of the empty huge pages from an offset on.
func (r *cpuRange) mend(from int64) error {
	place, _ := slices.BinarySearch(r.seams, from+1)
	if place == len(r.seams) {
		return nil
	}
	empty := r.memory.bytes[from : r.size()/hugePage*hugePage]
	if _, err := unix.MmapPtr(-1, 0, r.memory.at(from), uintptr(len(empty)), readWrite, anonymous|unix.MAP_FIXED); err != nil {
		return fmt.Errorf("%w: mapping %d bytes of host memory: %w", ErrOutOfMemory, len(empty), err)
	}
	_ = unix.Madvise(empty, unix.MADV_HUGEPAGE)
	r.seams = r.seams[:place]
	r.addSeam(from)
	return nil
}

func (h *hostMemory) at(offset int64) unsafe.Pointer { return unsafe.Pointer(&h.bytes[offset]) }

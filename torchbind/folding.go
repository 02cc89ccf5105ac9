package torchbind

// #include "bridge.h"
import "C"

import (
	"unsafe"

	"github.com/torchmem/torchmem/internal/fold"
)

// foldedPage divides every stride and slab of a gpuRange, so no copy starts inside one.
const foldedPage = 4 * fold.PageWords

// unfolds compiles the kernel, the first time. The driver may have no compiler for PTX, or for now no memory.
func (d *Device) unfolds() bool {
	capturing.RLock() // loading code may synchronise the device, which a capture forbids
	defer capturing.RUnlock()
	return check(C.tm_unfold_compile(d.index)) == nil
}

// fold compresses pinned memory's whole pages from an offset on. Only send can read them afterwards.
func (h *hostMemory) fold(from int64) {
	first, pages := int(roundUp(from, foldedPage)/foldedPage), len(h.bytes)/foldedPage
	if first >= pages || !h.pinnedOn.unfolds() {
		return
	}
	h.folded = make([]int, pages)
	inParallel((pages-first)*foldedPage, func(from, to int) {
		for page := first + from/foldedPage; page < first+to/foldedPage; page++ {
			h.folded[page] = (*fold.Page)(unsafe.Pointer(&h.bytes[page*foldedPage])).Fold()
		}
	})
}

func (h *hostMemory) saved() (bytes int64) {
	for _, size := range h.folded {
		if size > 0 {
			bytes += int64(foldedPage - size*(fold.PageWords/fold.BlockWords))
		}
	}
	return bytes
}

func (h *hostMemory) foldedAt(offset int64) int {
	if page := int(offset / foldedPage); page < len(h.folded) {
		return h.folded[page]
	}
	return 0
}

// send queues the copies of a stretch of pinned memory to the same offsets from base, one for each run of like pages.
func (h *hostMemory) send(base C.uint64_t, from, to int64) error {
	for at := from; at < to; {
		widest, end := h.foldedAt(at), at+foldedPage
		for ; end < to && (h.foldedAt(end) > 0) == (widest > 0); end += foldedPage {
			widest = max(widest, h.foldedAt(end))
		}
		device, target, data := h.pinnedOn.index, base+C.uint64_t(at), unsafe.Pointer(&h.bytes[at])
		var err error
		if widest > 0 {
			err = check(C.tm_unfold_in(device, target, data, C.int64_t((end-at)/foldedPage), C.int64_t(widest)))
		} else {
			err = check(C.tm_copy_in(device, target, data, C.int64_t(min(end, to)-at)))
		}
		if err != nil {
			return err
		}
		at = end
	}
	return nil
}

package inputspec

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/torchmem/torchmem/torchbind"
)

// maxBytes is far above any real input. It stops a mistyped shape early.
const maxBytes = 16 << 30

// checkedSize returns a tensor's size in bytes, if it is reasonable to make one.
// Go cannot recover from a failed allocation, so this has to be asked first.
func checkedSize(dtype torchbind.DType, shape []int) (int, error) {
	size, err := torchbind.SizeOf(dtype, shape...)
	if err != nil {
		return 0, err
	}
	limit := uint64(maxBytes)
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil {
		limit = min(limit, system.Totalram*uint64(system.Unit)/2) // libtorch needs a copy
	}
	if uint64(size) > limit {
		return 0, fmt.Errorf("it takes %s, and an input on this machine may take at most %s; use a smaller shape",
			humanize.IBytes(uint64(size)), humanize.IBytes(limit))
	}
	return size, nil
}

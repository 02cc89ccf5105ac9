package sysmem

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe"
)

// Parts divides resident memory by the mappings that hold it. Mappings of no known owner are in no part.
type Parts struct {
	Files int64 // code and other mapped files
	Heap  int64 // malloc's arenas and threads' stacks
	Go    int64 // Go's heap
	Total int64 // all mappings, in the same reading
}

const (
	// arenaBytes is the size and the alignment of each of glibc's arenas after the first.
	arenaBytes = 64 << 20
	// goReach is past any Go heap, and short of its distance from where the kernel puts other mappings.
	goReach = 1 << 38
	// maxGuard is the largest inaccessible mapping that is taken to guard a thread's stack.
	maxGuard = 64 << 10
)

// inGoHeap has a size that is not constant, so it cannot be static data.
var inGoHeap = make([]byte, os.Getpagesize())

// ResidentParts reads the kernel's count for each mapping.
func ResidentParts() (Parts, error) {
	text, err := os.ReadFile("/proc/self/smaps")
	if err != nil {
		return Parts{}, err
	}
	return divide(string(text), uint64(uintptr(unsafe.Pointer(&inGoHeap[0]))))
}

type mapping struct {
	start, end   uint64
	name         string
	inaccessible bool
	resident     int64
}

func divide(smaps string, goHeap uint64) (parts Parts, err error) {
	maps := []mapping{{}}
	for line := range strings.Lines(smaps) {
		if size, ok := strings.CutPrefix(line, "Rss:"); ok {
			kib, err := strconv.ParseInt(strings.Trim(size, " kB\n"), 10, 64)
			if err != nil {
				return parts, fmt.Errorf("reading smaps: %w", err)
			}
			maps[len(maps)-1].resident = kib << 10
			parts.Total += kib << 10
		} else if addresses, rest, _ := strings.Cut(line, " "); strings.Contains(addresses, "-") {
			m := mapping{inaccessible: strings.HasPrefix(rest, "---")}
			if _, err := fmt.Sscanf(addresses, "%x-%x", &m.start, &m.end); err != nil {
				return parts, fmt.Errorf("reading smaps: %w", err)
			}
			if fields := strings.Fields(rest); len(fields) > 4 {
				m.name = fields[4]
			}
			maps = append(maps, m)
		}
	}
	maps = append(maps, mapping{})
	for i := 1; i < len(maps)-1; i++ {
		before, m, after := maps[i-1], maps[i], maps[i+1]
		guarded := before.inaccessible && before.end == m.start && before.end-before.start <= maxGuard
		arena := m.start%arenaBytes == 0 && (m.end%arenaBytes == 0 || after.inaccessible && after.end%arenaBytes == 0)
		switch {
		case strings.HasPrefix(m.name, "/"):
			parts.Files += m.resident
		case m.name == "[heap]" || m.name == "[stack]":
			parts.Heap += m.resident
		case max(m.start, goHeap)-min(m.start, goHeap) < goReach && m.start >= 1<<32:
			parts.Go += m.resident
		case guarded || arena && m.end-m.start <= arenaBytes:
			parts.Heap += m.resident
		}
	}
	return parts, nil
}

// ResidentIn gives how much of a mapped range has been touched, or all of it if the kernel cannot say.
func ResidentIn(address uint64, size int64) (bytes int64) {
	page := int64(os.Getpagesize())
	pages := make([]byte, size/page+1)
	_, _, failure := syscall.Syscall(syscall.SYS_MINCORE,
		uintptr(address)&^uintptr(page-1), uintptr(size), uintptr(unsafe.Pointer(&pages[0])))
	if failure != 0 {
		return size
	}
	for _, flags := range pages {
		bytes += int64(flags&1) * page
	}
	return min(bytes, size)
}

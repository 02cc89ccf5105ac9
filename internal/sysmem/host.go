// Package sysmem reads memory figures from those who cannot be wrong about them: the kernel and the NVIDIA driver.
package sysmem

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// Resident gives the process's resident memory.
func Resident() (int64, error) {
	self, err := procfs.Self()
	if err != nil {
		return 0, err
	}
	status, err := self.NewStatus()
	return int64(status.VmRSS), err
}

// HostAvailable gives the memory that the process can take without swapping or meeting a cgroup's limit.
func HostAvailable() (int64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return 0, err
	}
	if info.MemAvailableBytes == nil {
		return 0, errors.New("/proc/meminfo has no MemAvailable")
	}
	self, err := proc.Self()
	if err != nil {
		return 0, err
	}
	groups, err := self.Cgroups()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, fmt.Errorf("reading the process's cgroups: %w", err)
	}
	return cgroupRoom(os.DirFS("/sys/fs/cgroup"), groups, int64(*info.MemAvailableBytes)), nil
}

// cgroupRoom lowers room to what the groups and their ancestors have left. In a container, the root is the group.
func cgroupRoom(root fs.FS, groups []procfs.Cgroup, room int64) int64 {
	for _, group := range groups {
		mount, limitFile, usageFile, prefix := ".", "memory.max", "memory.current", ""
		if group.HierarchyID != 0 {
			if !slices.Contains(group.Controllers, "memory") {
				continue
			}
			mount, limitFile, usageFile, prefix = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
		}
		for dir := path.Clean("/" + group.Path); ; dir = path.Dir(dir) {
			read := func(file, key string) (int64, bool) { return number(root, path.Join(mount, dir, file), key) }
			if limit, ok := read(limitFile, ""); ok {
				usage, _ := read(usageFile, "")
				active, _ := read("memory.stat", prefix+"active_file ")
				inactive, _ := read("memory.stat", prefix+"inactive_file ")
				room = min(room, max(0, limit-max(0, max(0, usage-active)-inactive))) // the page cache gives way
			}
			if dir == "/" {
				break
			}
		}
	}
	return room
}

// number reads the number after key, on the first line of a file that starts with it.
func number(root fs.FS, file, key string) (int64, bool) {
	text, _ := fs.ReadFile(root, file)
	for line := range strings.Lines(string(text)) {
		if value, ok := strings.CutPrefix(line, key); ok {
			n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64)
			if err != nil || n < 0 {
				break
			}
			return n, true
		}
	}
	return 0, false
}

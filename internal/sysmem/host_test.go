package sysmem

import (
	"testing"
	"testing/fstest"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

type files map[string]string

func (f files) fs() fstest.MapFS {
	root := fstest.MapFS{}
	for name, text := range f {
		root[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestCgroupRoom(t *testing.T) {
	const host = 10_000
	v2 := procfs.Cgroup{Path: "/pod/app"}
	v1 := procfs.Cgroup{HierarchyID: 4, Controllers: []string{"memory"}, Path: "/pod/app"}
	for name, c := range map[string]struct {
		group procfs.Cgroup
		files files
		want  int64
	}{
		"no files":         {v2, nil, host},
		"v2 without limit": {v2, files{"pod/app/memory.max": "max", "pod/app/memory.current": "300"}, host},
		"v2 page cache": {v2, files{
			"pod/app/memory.max": "1000", "pod/app/memory.current": "700",
			"pod/app/memory.stat": "anon 400\ninactive_file 200\nactive_file 100",
		}, 1000 - (700 - 200 - 100)},
		"v2 tighter parent": {v2, files{"pod/app/memory.max": "1000", "pod/memory.max": "2000", "pod/memory.current": "1900"}, 100},
		"v2 container root": {v2, files{"memory.max": "1000", "memory.current": "250"}, 750},
		"v2 over its limit": {v2, files{"memory.max": "1000", "memory.current": "1200"}, 0},
		"v1 without limit":  {v1, files{"memory/pod/app/memory.limit_in_bytes": "9223372036854771712"}, host},
		"v1 counts descendants' cache": {v1, files{
			"memory/memory.limit_in_bytes": "1000", "memory/memory.usage_in_bytes": "700",
			"memory/memory.stat": "active_file 1\ninactive_file 2\ntotal_active_file 100\ntotal_inactive_file 200",
		}, 600},
		"v1 mounted with another controller": {
			procfs.Cgroup{HierarchyID: 4, Controllers: []string{"cpu", "memory"}}, files{"memory/memory.limit_in_bytes": "1000"}, 1000,
		},
		"v1 other controller": {
			procfs.Cgroup{HierarchyID: 5, Controllers: []string{"cpu"}}, files{"memory/memory.limit_in_bytes": "1000"}, host,
		},
	} {
		require.Equal(t, c.want, cgroupRoom(c.files.fs(), []procfs.Cgroup{c.group}, host), name)
	}
}

package sysmem

import (
	"strconv"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
)

func FuzzCgroupRoom(f *testing.F) {
	f.Add("/a/b", "1000", "700", "active_file 100\ninactive_file 200")
	f.Add("../..", "max", "", "")
	f.Add("", "-9223372036854775808", "1", "")
	f.Add("/", "10", "0", "active_file 9223372036854775807\ninactive_file 9223372036854775807")
	f.Fuzz(func(t *testing.T, path, limit, usage, stat string) {
		const host = 1 << 40
		room := func(stat string) int64 {
			root := files{"memory.max": limit, "memory.current": usage, "memory.stat": stat}.fs()
			return cgroupRoom(root, []procfs.Cgroup{{Path: path}}, host)
		}
		got := room(stat)
		require.True(t, 0 <= got && got <= host, got)
		require.GreaterOrEqual(t, got, room(""), "page cache only adds room")
		if n, err := strconv.ParseInt(limit, 10, 64); err == nil && n >= 0 {
			require.LessOrEqual(t, got, n, "the root's limit holds for any path")
		}
	})
}

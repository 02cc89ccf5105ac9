package sysmem

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMappingsGoToTheirOwners(t *testing.T) {
	parts, err := divide(`00400000-00500000 r-xp 00000000 00:01 7 /bin/program
Rss: 1 kB
01000000-01100000 rw-p 00000000 00:00 0 [heap]
Rss: 2 kB
c000000000-c000400000 rw-p 00000000 00:00 0
Rss: 4 kB
7f0000000000-7f0000021000 rw-p 00000000 00:00 0
Rss: 8 kB
7f0000021000-7f0004000000 ---p 00000000 00:00 0
Rss: 0 kB
7f0004100000-7f0004200000 rw-p 00000000 00:00 0
Rss: 16 kB
7f0005000000-7f0005001000 ---p 00000000 00:00 0
Rss: 0 kB
7f0005001000-7f0005801000 rw-p 00000000 00:00 0
Rss: 32 kB
VmFlags: rd wr
`, 0xc000001000)
	require.NoError(t, err)
	require.Equal(t, Parts{Files: 1 << 10, Heap: (2 + 8 + 32) << 10, Go: 4 << 10, Total: 63 << 10}, parts)
}

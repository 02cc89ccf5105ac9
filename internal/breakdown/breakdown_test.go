package breakdown_test

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/internal/breakdown"
	"github.com/torchmem/torchmem/manager"
)

func TestPartsAddUpToWhatIsUsed(t *testing.T) {
	require.ElementsMatch(t, []breakdown.Part{
		{"device", "weights", "a", 60}, {"host", "weights", "a", 61},
		{"device", "weights", "partly", 10}, {"host", "weights", "partly", 80},
		{"device", "weights", "", 30}, {"device", "allocator", "", 7}, {"device", "graphs", "", 2}, {"host", "staging", "", 9},
	}, breakdown.Parts(manager.Stats{
		Used: 109, Weights: 100, Reserved: 7, Graphs: 2, HostBudget: 500, HostUsed: 150,
		Models: []manager.ModelStats{
			{Name: "a", Tier: manager.TierDevice, DeviceBytes: 60, HostBytes: 61},
			{Name: "partly", Tier: manager.TierHost, DeviceBytes: 10, HostBytes: 80},
		},
	}))
}

func TestNamesAreValidAndStayDifferent(t *testing.T) {
	seen := map[string]bool{}
	for _, model := range []string{"a\xff", "a\xfe", "a\uFFFD", `a\xff`, `"a\xff"`, `"\"a\\xff\""`} {
		name := breakdown.Name(model)
		require.True(t, utf8.ValidString(name))
		require.False(t, seen[name], name)
		seen[name] = true
	}
	require.Equal(t, `é/"b"`, breakdown.Name(`é/"b"`))
}

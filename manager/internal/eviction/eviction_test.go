package eviction

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/policy"
)

func TestPriorityComesBeforeWaitingCallsAndBothBeforeThePolicy(t *testing.T) {
	var ballot Ballot[string]
	for want, ranks := range map[string][3]Rank{
		"oldest": {},
		"middle": {{Awaited: true}, {}, {}},
		"newest": {{Priority: 1}, {}, {Priority: -1, Awaited: true}},
	} {
		for i, name := range []string{"oldest", "middle", "newest"} {
			ballot.Add(name, ranks[i], policy.Candidate{LastUsed: time.Unix(int64(i), 0)})
		}
		require.Equal(t, want, ballot.Pick(policy.LRU{}))
	}
	require.Empty(t, ballot.Pick(policy.LRU{}))
}

func TestKeepFreesAtLeastWhatIsWantedInWholeSteps(t *testing.T) {
	for _, c := range []struct{ held, wanted, step, keep int64 }{
		{100, 30, 10, 70}, {100, 31, 10, 60}, {105, 1, 10, 100}, {100, 0, 10, 90}, {100, 200, 10, 0}, {100, 1, 0, 0},
	} {
		require.Equal(t, c.keep, Keep(c.held, c.wanted, c.step), "%+v", c)
	}
}

func TestDemandFindsASteadyShareAndForgetsIt(t *testing.T) {
	var quarter, all Demand
	const end = 20_000
	for now := int64(1); now <= end; now++ {
		if all.Add(now); now%4 == 2 {
			quarter.Add(now)
		}
	}
	require.InDelta(t, 1, all.Share(end), 1e-3)
	require.InDelta(t, 0.25, quarter.Share(end), 0.01)
	// 1,024 calls later only the slowest third is left, and it has halved.
	require.InDelta(t, 1.0/6, all.Share(end+1024), 0.002)
}

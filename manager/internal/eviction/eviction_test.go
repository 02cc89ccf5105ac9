package eviction

import (
	"math"
	"slices"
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

func TestOneCallsShareDecaysExponentially(t *testing.T) {
	var d Demand
	d.Add(7)
	for _, age := range []int64{0, 1, 15, 16, 17, 1023, 1024, 9000, 400_000} {
		var want float64
		for _, halfLife := range []float64{16, 128, 1024} {
			want += (1 - math.Exp2(-1/halfLife)) * math.Exp2(-float64(age)/halfLife) / 3
		}
		require.InEpsilon(t, want, d.Share(7+age), 1e-12, age)
	}
	require.Zero(t, d.Share(1<<40))
}

type reversing struct{}

func (reversing) Victim(candidates []policy.Candidate) int {
	slices.Reverse(candidates)
	return 0
}

func TestAPolicyMayReorderTheCandidates(t *testing.T) {
	var ballot Ballot[int]
	for i, name := range []string{"a", "b", "c", "b"} { // two versions of a model share its name
		ballot.Add(i, Rank{}, policy.Candidate{Name: name, Bytes: int64(i)})
	}
	require.Equal(t, 3, ballot.Pick(reversing{}))
}

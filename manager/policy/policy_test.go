package policy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/policy"
)

func TestLRUGoesByLastUseAlone(t *testing.T) {
	at := func(second int64) policy.Candidate { return policy.Candidate{LastUsed: time.Unix(second, 0)} }
	popular := policy.Candidate{LastUsed: time.Unix(1, 0), Calls: 1000, Bytes: 1}
	for name, c := range map[string]struct {
		candidates []policy.Candidate
		want       int
	}{
		"one":                  {[]policy.Candidate{at(5)}, 0},
		"oldest last":          {[]policy.Candidate{at(5), at(9), at(2)}, 2},
		"first of a tie":       {[]policy.Candidate{at(5), at(2), at(2)}, 1},
		"never used":           {[]policy.Candidate{at(5), {}, at(2)}, 1},
		"often used, long ago": {[]policy.Candidate{{LastUsed: time.Unix(2, 0), Bytes: 1 << 30}, popular}, 1},
	} {
		require.Equal(t, c.want, policy.LRU{}.Victim(c.candidates), name)
	}
}

func TestCostEvictsTheLeastTimeLostForEachByte(t *testing.T) {
	base := policy.Candidate{Bytes: 100, Share: 0.2, Return: time.Millisecond, LastUsed: time.Unix(5, 0)}
	for name, cheaper := range map[string]func(*policy.Candidate){
		"called less":           func(c *policy.Candidate) { c.Share, c.LastUsed = 0.1, time.Unix(9, 0) },
		"quicker to return":     func(c *policy.Candidate) { c.Return /= 2 },
		"frees more":            func(c *policy.Candidate) { c.Bytes *= 2 },
		"busier, far quicker":   func(c *policy.Candidate) { c.Share, c.Return = 0.6, c.Return/4 },
		"equal, and used first": func(c *policy.Candidate) { c.LastUsed = time.Unix(1, 0) },
	} {
		victim := base
		cheaper(&victim)
		require.Equal(t, 1, policy.Cost{}.Victim([]policy.Candidate{base, victim, base}), name)
	}
}

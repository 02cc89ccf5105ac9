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

package simulate_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/manager/policy"
	"github.com/torchmem/torchmem/manager/simulate"
)

const mb = 1_000_000

// calls makes a request for a model of 100 MB from each letter.
func calls(letters string) (requests []simulate.Request) {
	for name := range strings.SplitSeq(letters, "") {
		requests = append(requests, simulate.Request{Model: name, Bytes: 100 * mb, Run: 40 * time.Millisecond})
	}
	return requests
}

func TestReplaysAgreeWithArithmetic(t *testing.T) {
	whole, paged := simulate.Machine{Speed: 1000 * mb}, simulate.Machine{Speed: 1000 * mb, Step: 10 * mb}
	for name, c := range map[string]struct {
		machine       simulate.Machine
		policy        policy.Policy
		order         string
		room          int64
		stalls, moved int64
	}{
		"all fit":               {whole, policy.LRU{}, "abcabc", 300, 3, 300},
		"a loop defeats LRU":    {whole, policy.LRU{}, "abcabc", 299, 6, 600},
		"LRU loses a favourite": {whole, policy.LRU{}, "aaaabca", 200, 4, 400},
		"cost keeps it":         {whole, policy.Cost{}, "aaaabca", 200, 3, 300},
		"only the pages needed": {paged, policy.LRU{}, "ababa", 175, 5, 200 + 3*30},
	} {
		got, err := c.machine.Run(calls(c.order), c.room*mb, c.policy)
		require.NoError(t, err, name)
		require.Equal(t, []int64{c.stalls, c.moved * mb}, []int64{got.Stalls, got.MovedBytes}, name)
		require.InEpsilon(t, time.Duration(c.moved)*time.Millisecond, got.Stalled, 0.01, name)
	}
}

func TestAStallIsWhatTheCallDoesNotHide(t *testing.T) {
	got, err := simulate.Machine{Speed: 1000 * mb, Overlaps: true}.Run(calls("a"), 100*mb, policy.LRU{})
	require.NoError(t, err)
	require.InEpsilon(t, 60*time.Millisecond, got.Stalled, 0.01)

	_, err = simulate.GPU().Run(calls("a"), 99*mb, policy.LRU{})
	require.ErrorIs(t, err, simulate.ErrTooLarge)
}

func TestASmallModelTakesAWholePageOfAGPU(t *testing.T) {
	requests := []simulate.Request{{Model: "a", Bytes: 1000}, {Model: "b", Bytes: 1000}, {Model: "a"}}
	for room, stalls := range map[int64]int64{4<<20 - 1: 3, 4 << 20: 2} {
		got, err := simulate.GPU().Run(requests, room, policy.Cost{})
		require.NoError(t, err)
		require.Equal(t, []int64{stalls, 1000 * stalls}, []int64{got.Stalls, got.MovedBytes})
	}
	_, err := simulate.GPU().Run(requests[2:], 4<<20, policy.Cost{})
	require.ErrorContains(t, err, "gives no size")
}

func Example() {
	requests := []simulate.Request{{Model: "a", Bytes: 1 << 30}, {Model: "b", Bytes: 1 << 30}, {Model: "a"}}
	for _, room := range []int64{1 << 30, 2 << 30} {
		result, _ := simulate.GPU().Run(requests, room, policy.Cost{})
		fmt.Println(result.Stalls, "stalls in", room>>30, "GiB")
	}
	// Output:
	// 3 stalls in 1 GiB
	// 2 stalls in 2 GiB
}

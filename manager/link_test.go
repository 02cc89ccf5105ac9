package manager

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/torchmem/torchmem/torchbind"
)

// linkOrder has calls wait for a busy link, one for each name, and gives the order in which they go on. A name's size
// is in sizes. A call that only joins another's swap-in is marked with a plus.
func linkOrder(t *testing.T, patience time.Duration, sizes map[string]int64, names ...string) (order []string) {
	m := &Manager{config: Config{Patience: patience}}
	m.link.holder = &ticket{request: &request{entry: &entry{}}}
	entries, passed := map[string]*entry{}, make(chan *ticket)
	locked := func(work func()) {
		m.mu.Lock()
		defer m.mu.Unlock()
		work()
	}
	for i, name := range names {
		if entries[name] == nil {
			entries[name] = &entry{name: name, cached: true, footprint: torchbind.Footprint{Device: sizes[name]}}
		}
		call := &ticket{request: &request{entry: entries[name]}}
		go func() {
			locked(func() {
				call.entry.waiting++
				_ = m.takeLink(context.Background(), call)
			})
			passed <- call
		}()
		require.Eventually(t, func() (waits bool) {
			locked(func() { waits = m.link.Len() == i+1 })
			return waits
		}, 10*time.Second, time.Millisecond)
	}
	for m.link.holder != nil {
		var left int
		locked(func() {
			left = m.link.Len()
			m.link.holder.entry.resident = true
			m.passLink(m.link.holder)
			left -= m.link.Len()
		})
		for range left {
			if call := <-passed; call != m.link.holder {
				order = append(order, "+"+call.entry.name)
			}
		}
		if m.link.holder != nil {
			order = append(order, m.link.holder.entry.name)
		}
	}
	return order
}

func TestTheLinkGoesToTheFewestBytesForEachCall(t *testing.T) {
	sizes := map[string]int64{"large": 900, "medium": 400, "small": 100}
	require.Equal(t, []string{"small", "medium", "large"}, linkOrder(t, time.Hour, sizes, "large", "medium", "small"))
	require.Equal(t, []string{"small", "large", "+large", "+large", "medium"},
		linkOrder(t, time.Hour, sizes, "medium", "large", "large", "large", "small"))
}

func TestAnOverdueCallHasTheLinkFirst(t *testing.T) {
	sizes := map[string]int64{"large": 900, "small": 100}
	require.Equal(t, []string{"large", "small"}, linkOrder(t, time.Nanosecond, sizes, "large", "small"))
}

func TestPatienceForTheLinkFollowsTheLatencyOfCalls(t *testing.T) {
	var l link
	after := func(calls int, latency time.Duration) float64 {
		for range calls {
			l.noteLatency(latency)
		}
		return l.patience().Seconds()
	}
	require.InEpsilon(t, 0.025, after(0, 0), 0.01)
	require.InEpsilon(t, 0.049, after(1000, 12*time.Millisecond), 0.01)
	require.Less(t, after(1, time.Minute), 0.060, "one cold load")
	require.InEpsilon(t, 0.100, after(1000, time.Second), 0.01)
	require.InEpsilon(t, 0.025, after(2000, 2*time.Millisecond), 0.01)
}

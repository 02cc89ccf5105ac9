package emptycache

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/torchmem/torchmem/manager"
)

// A Recommendation is the policy that the figures favour.
type Recommendation struct {
	Policy  manager.CachePolicy `json:"policy"`
	Reasons []string            `json:"reasons"`
}

const (
	// minLoss and minSaving are the least differences, in speed and in memory, that are worth a change of policy.
	minLoss   = 0.05
	minSaving = 0.05
	// minWins is the share of all pairs of rounds that the faster policy must win. With five rounds each, chance gives
	// that 1.6% of the time.
	minWins = 0.9
)

// A loss is how much worse a policy was than a rival, at worst.
type loss struct {
	share float64
	rival manager.CachePolicy
	where string
}

// A standing sums up a policy over all scenarios.
type standing struct {
	policy           manager.CachePolicy
	throughput, tail loss
	memory           float64 // the mean of its means
}

// exceeds gives how far a's median is above b's, as a share of b's. It is zero if noise could explain that.
func exceeds(a, b Spread) float64 {
	wins := 0
	for _, x := range a.Rounds {
		for _, y := range b.Rounds {
			if x > y {
				wins++
			}
		}
	}
	if share := a.Median/b.Median - 1; share >= minLoss && float64(wins) >= minWins*float64(len(a.Rounds)*len(b.Rounds)) {
		return share
	}
	return 0
}

func (s Scenario) String() string { return s.Workload + ", " + s.Segments + " segments" }

func stand(scenarios []Scenario, index int) standing {
	st := standing{policy: scenarios[0].Policies[index].Policy}
	for _, s := range scenarios {
		own := s.Policies[index]
		st.memory += float64(own.MeanBytes) / float64(len(scenarios))
		for _, rival := range s.Policies {
			if own.Empties <= rival.Empties && own.SwapIns <= rival.SwapIns {
				continue // it did nothing that the rival did not, so any difference is noise
			}
			if gain := exceeds(rival.Throughput, own.Throughput); gain/(1+gain) > st.throughput.share {
				st.throughput = loss{gain / (1 + gain), rival.Policy, s.String()}
			}
			if share := exceeds(own.P99, rival.P99); share > st.tail.share {
				st.tail = loss{share, rival.Policy, s.String()}
			}
		}
	}
	return st
}

// beats puts throughput first, then the slowest calls, then memory.
func (a standing) beats(b standing) bool {
	for _, lead := range []float64{b.throughput.share - a.throughput.share, b.tail.share - a.tail.share} {
		if lead >= minLoss || lead <= -minLoss {
			return lead > 0
		}
	}
	return a.memory < b.memory*(1-minSaving)
}

func (a standing) describe(chosen standing) string {
	speed := "is nowhere measurably slower than another"
	if l := a.throughput; l.share > 0 {
		speed = fmt.Sprintf("serves up to %.0f%% fewer calls than %v (%s)", 100*l.share, l.rival, l.where)
	} else if l := a.tail; l.share > 0 {
		speed = fmt.Sprintf("has a p99 up to %.0f%% above that of %v (%s)", 100*l.share, l.rival, l.where)
	}
	if a.policy == chosen.policy {
		return fmt.Sprintf("%v %s, and holds %.0f MiB on average.", a.policy, speed, a.memory/mib)
	}
	return fmt.Sprintf("%v %s, and holds %.0f MiB (%+.0f%%).", a.policy, speed, a.memory/mib, 100*(a.memory/chosen.memory-1))
}

const mib = 1 << 20

// Recommend chooses the policy whose worst loss of throughput is least, then likewise by p99, then by mean memory. A
// policy must be clearly better to displace the manager's default.
func Recommend(scenarios []Scenario) Recommendation {
	var standings []standing
	best := 0
	for i := range scenarios[0].Policies {
		if standings = append(standings, stand(scenarios, i)); standings[i].beats(standings[best]) {
			best = i
		}
	}
	chosen := standings[best]
	r := Recommendation{Policy: chosen.policy, Reasons: []string{chosen.describe(chosen)}}
	for _, other := range slices.Delete(standings, best, best+1) {
		r.Reasons = append(r.Reasons, other.describe(chosen))
	}
	r.Reasons = slices.Concat(r.Reasons, idleAdvice(scenarios, best), segmentAdvice(scenarios, best))
	return r
}

// idleAdvice gives the largest saving during pauses that the chosen policy forgoes, and its price.
func idleAdvice(scenarios []Scenario, chosen int) []string {
	const idle = 2 // its place in Options.policies
	saving := func(s Scenario) int64 { return s.Policies[chosen].IdleBytes - s.Policies[idle].IdleBytes }
	s := slices.MaxFunc(scenarios, func(a, b Scenario) int { return cmp.Compare(saving(a), saving(b)) })
	ours, theirs := s.Policies[chosen], s.Policies[idle]
	if float64(saving(s)) < minSaving*float64(ours.IdleBytes) {
		return nil
	}
	return []string{fmt.Sprintf("If other processes need the memory between bursts, emptying when idle returns %.0f MiB, "+
		"and the next call takes %.2f ms against %.2f (%v).", float64(saving(s))/mib, theirs.AfterPause.Median, ours.AfterPause.Median, s)}
}

func segmentAdvice(scenarios []Scenario, chosen int) []string {
	for _, workload := range []string{Changing, Fixed} {
		found := map[string]Figures{}
		for _, s := range scenarios {
			if s.Workload == workload {
				found[s.Segments] = s.Policies[chosen]
			}
		}
		if with, without := found[Expandable], found[Standard]; len(found) == 2 {
			return []string{fmt.Sprintf("On %s shapes, expandable segments peak at %.0f MiB against %.0f, and serve %.0f calls a second against %.0f.",
				workload, float64(with.PeakBytes)/mib, float64(without.PeakBytes)/mib, with.Throughput.Median, without.Throughput.Median)}
		}
	}
	return nil
}

package emptycache

import (
	"math"
	"slices"

	"github.com/torchmem/torchmem/manager"
)

// Figures describe one policy in one [Scenario]. Calls are timed from host input to host output. Memory is the weights
// and all that the allocator holds, over the pauses and the bursts.
type Figures struct {
	Policy     manager.CachePolicy `json:"policy"`
	P50        Spread              `json:"p50_ms"`
	P90        Spread              `json:"p90_ms"`
	P99        Spread              `json:"p99_ms"`
	AfterPause Spread              `json:"after_pause_ms"`   // the first call of a burst
	Throughput Spread              `json:"calls_per_second"` // of one client, within a burst

	MeanBytes int64 `json:"mean_bytes"`
	PeakBytes int64 `json:"peak_bytes"`
	IdleBytes int64 `json:"idle_bytes"` // at the end of a pause

	DriverAllocations float64 `json:"driver_allocations_per_call"` // by the allocator: from the driver, or on the CPU the system
	Empties           float64 `json:"empties_per_call"`
	SwapIns           float64 `json:"swap_ins_per_call"`
}

// A Spread is a figure that was taken in each round.
type Spread struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Rounds []float64 `json:"rounds"`
}

// A round is one pause and one burst.
type round struct {
	memory
	latencies                     []float64
	idle                          int64
	allocations, empties, swapIns int64
}

// percentile is by nearest rank.
func percentile(values []float64, percent float64) float64 {
	rank := int(math.Ceil(percent * float64(len(values)) / 100))
	return slices.Sorted(slices.Values(values))[max(rank, 1)-1]
}

func spreadOf(values ...float64) Spread {
	return Spread{percentile(values, 50), slices.Min(values), slices.Max(values), values}
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

func summarise(policy manager.CachePolicy, rounds []round) Figures {
	over := func(figure func(round) float64) Spread {
		values := make([]float64, len(rounds))
		for i, r := range rounds {
			values[i] = figure(r)
		}
		return spreadOf(values...)
	}
	latency := func(percent float64) Spread {
		return over(func(r round) float64 { return percentile(r.latencies, percent) })
	}
	perCall := func(count func(round) int64) float64 {
		return sum(over(func(r round) float64 { return float64(count(r)) }).Rounds) / float64(len(rounds)*len(rounds[0].latencies))
	}
	return Figures{
		Policy: policy, P50: latency(50), P90: latency(90), P99: latency(99),
		AfterPause: over(func(r round) float64 { return r.latencies[0] }),
		Throughput: over(func(r round) float64 { return 1000 * float64(len(r.latencies)) / sum(r.latencies) }),

		MeanBytes: int64(over(func(r round) float64 { return r.mean }).Median),
		PeakBytes: int64(over(func(r round) float64 { return float64(r.peak) }).Max),
		IdleBytes: int64(over(func(r round) float64 { return float64(r.idle) }).Median),

		DriverAllocations: perCall(func(r round) int64 { return r.allocations }),
		Empties:           perCall(func(r round) int64 { return r.empties }),
		SwapIns:           perCall(func(r round) int64 { return r.swapIns }),
	}
}

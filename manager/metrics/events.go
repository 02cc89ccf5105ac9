package metrics

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/torchmem/torchmem/manager"
	"github.com/torchmem/torchmem/torchbind"
)

// A call's result is coarser than its outcome, since it multiplies the series of each model and each histogram.
const (
	hit = iota
	miss
	failed
)

var results = [...]string{hit: "hit", miss: "miss", failed: "failed"}

func resultOf(call manager.Call) int {
	switch {
	case call.Err != nil:
		return failed
	case call.Hit:
		return hit
	}
	return miss
}

// An error's outcome is that of the first row that it matches, or else otherOutcome.
var outcomes = []struct {
	err  error
	name string
}{
	{nil, "ok"},
	{torchbind.ErrDeviceLost, "device_lost"},
	{context.Canceled, "canceled"},
	{context.DeadlineExceeded, "deadline"},
	{manager.ErrQueueFull, "queue_full"},
	{manager.ErrTooLarge, "too_large"}, // which may wrap ErrOutOfMemory
	{torchbind.ErrOutOfMemory, "out_of_memory"},
	{torchbind.ErrArgument, "bad_argument"},
	{torchbind.ErrFormat, "bad_file"},
	{torchbind.ErrCorrupt, "bad_file"},
	{torchbind.ErrChanged, "bad_file"},
	{torchbind.ErrTorch, "model_error"},
	{manager.ErrClosed, "closed"},
}

const otherOutcome = "other"

var causes = []manager.Cause{
	manager.CausePressure, manager.CauseHostPressure, manager.CauseIdle, manager.CauseRequested, manager.CauseBudget,
	manager.CauseWarmUp, manager.CauseTables, manager.CauseReplaced, manager.CauseUnregistered, manager.CauseClosed,
}

// buckets reach from a small model's replay to a large one's first load.
var buckets = []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// events counts over all models. Every known series starts at zero, since increase() misses a series' first event.
type events struct {
	all []prometheus.Collector

	outcomes        []prometheus.Counter // as the table
	other, hits     prometheus.Counter
	queued, latency [len(results)]prometheus.Observer

	evictions, evictedBytes *prometheus.CounterVec
}

func newEvents() *events {
	e := &events{}
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		vec := prometheus.NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, labels)
		e.all = append(e.all, vec)
		return vec
	}
	histograms := func(name, help string) (byResult [len(results)]prometheus.Observer) {
		vec := prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: buckets}, []string{"result"})
		e.all = append(e.all, vec)
		for i, result := range results {
			byResult[i] = vec.WithLabelValues(result)
		}
		return byResult
	}

	calls := counters("calls_total", "Ended calls of registered models.", "outcome")
	for _, outcome := range outcomes {
		e.outcomes = append(e.outcomes, calls.WithLabelValues(outcome.name))
	}
	e.other = calls.WithLabelValues(otherOutcome)
	e.hits = counters("hits_total", "Calls that found all their weights on the device when they came, and succeeded.").WithLabelValues()
	e.queued = histograms("queue_duration_seconds", "Time before a call could start: its turn, loading and making room.")
	e.latency = histograms("call_duration_seconds", "Time that a call took, queueing included.")

	e.evictions = counters("evictions_total", "Times that a model's weights left a tier.", "cause", "tier")
	e.evictedBytes = counters("evicted_bytes_total", "Bytes that evictions freed.", "cause", "tier")
	for _, cause := range causes {
		for _, tier := range []manager.Tier{manager.TierDevice, manager.TierHost} {
			e.evictions.WithLabelValues(string(cause), string(tier))
			e.evictedBytes.WithLabelValues(string(cause), string(tier))
		}
	}
	return e
}

func (e *events) called(call manager.Call) {
	e.outcome(call.Err).Inc()
	result := resultOf(call)
	if result == hit {
		e.hits.Inc()
	}
	e.queued[result].Observe(call.Queued.Seconds())
	e.latency[result].Observe(call.Total.Seconds())
}

func (e *events) outcome(err error) prometheus.Counter {
	for i, outcome := range outcomes {
		if errors.Is(err, outcome.err) {
			return e.outcomes[i]
		}
	}
	return e.other
}

func (e *events) evicted(eviction manager.Eviction) {
	e.evictions.WithLabelValues(string(eviction.Cause), string(eviction.From)).Inc()
	e.evictedBytes.WithLabelValues(string(eviction.Cause), string(eviction.From)).Add(float64(eviction.Bytes))
}

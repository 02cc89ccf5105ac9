// Package metrics exports a manager's memory, calls and evictions to Prometheus.
//
//	collector := metrics.New(m)
//	defer collector.Close()
//	prometheus.MustRegister(collector)
//
// Series named torchmem_model_*, and those of torchmem_memory_bytes that name a model, go away with the model. The rest
// count all models, past ones too. To export several managers, give each a label with [prometheus.WrapRegistererWith].
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/torchmem/torchmem/internal/breakdown"
	"github.com/torchmem/torchmem/manager"
)

// A Source is a [manager.Manager], or something that stands for one. While it has no manager, its Stats may be empty.
type Source interface {
	Stats() manager.Stats
	Observe(manager.Observer) (stop func())
}

// A Collector is a [prometheus.Collector]. Each scrape takes one snapshot of its source.
type Collector struct {
	source Source
	events *events
	models modelTable
	stop   func()
}

// New starts counting the source's calls and evictions.
func New(source Source) *Collector {
	c := &Collector{source: source, events: newEvents(), models: modelTable{counts: map[string]*modelCounts{}}}
	c.stop = source.Observe(manager.Observer{Called: c.called, Evicted: c.events.evicted})
	return c
}

// Close stops the counting. It does not unregister the collector.
func (c *Collector) Close() { c.stop() }

func (c *Collector) called(call manager.Call) {
	c.events.called(call)
	if crowded := c.models.called(call); crowded {
		c.models.prune(c.source.Stats)
	}
}

// Describe implements [prometheus.Collector].
func (c *Collector) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{deviceInfo, memory, budget, process, modelCalls, modelCallTime, modelQueueTime} {
		descs <- desc
	}
	for _, f := range totals {
		descs <- f.desc
	}
	for _, f := range byModel {
		descs <- f.desc
	}
	for _, collector := range c.events.all {
		collector.Describe(descs)
	}
}

// Collect implements [prometheus.Collector].
func (c *Collector) Collect(metrics chan<- prometheus.Metric) {
	s, out := c.models.prune(c.source.Stats), sink(metrics)
	if s.Device != "" {
		out.gauge(deviceInfo, 1, breakdown.Name(s.Device))
	}
	if s.Process != nil {
		out.gauge(process, *s.Process)
	}
	out.gauge(budget, s.Budget, string(manager.TierDevice))
	out.gauge(budget, s.HostBudget, string(manager.TierHost))
	for _, part := range breakdown.Parts(s) {
		out.gauge(memory, part.Bytes, part.Model, string(part.Tier), part.Purpose)
	}
	for _, f := range totals {
		out.send(f.desc, f.kind, float64(f.read(&s)))
	}
	for i := range s.Models {
		c.collectModel(out, &s.Models[i])
	}
	for _, collector := range c.events.all {
		collector.Collect(metrics)
	}
}

func (c *Collector) collectModel(out sink, m *manager.ModelStats) {
	name := breakdown.Name(m.Name)
	for _, f := range byModel {
		out.send(f.desc, f.kind, float64(f.read(m)), name)
	}
	counts := c.models.read(m.Name)
	for result, calls := range counts.calls {
		out.send(modelCalls, counter, float64(calls), name, results[result])
	}
	out.send(modelCallTime, counter, counts.seconds, name)
	out.send(modelQueueTime, counter, counts.queuedSeconds, name)
}

type sink chan<- prometheus.Metric

func (s sink) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	s <- prometheus.MustNewConstMetric(desc, kind, value, labels...)
}

func (s sink) gauge(desc *prometheus.Desc, value int64, labels ...string) {
	s.send(desc, gauge, float64(value), labels...)
}

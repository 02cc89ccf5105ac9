package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/torchmem/torchmem/manager"
)

const (
	prefix  = "torchmem_"
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
)

func describe(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, labels, nil)
}

var (
	deviceInfo = describe("device_info", "The manager's device. Absent while there is no manager.", "device")
	memory     = describe("memory_bytes", "Memory charged to the budgets. The parts do not overlap.", "model", "tier", "purpose")
	budget     = describe("budget_bytes", "The most that a tier may hold.", "tier")
	process    = describe("process_memory_bytes", "What the system says that the process holds on the device. Absent if unknown.")

	modelCalls     = describe("model_calls_total", "Ended calls of a model.", "model", "result")
	modelCallTime  = describe("model_call_seconds_total", "Time that a model's calls took, queueing included.", "model")
	modelQueueTime = describe("model_queue_seconds_total", "Time before a model's calls could start.", "model")
)

// A figure is a metric that is read from a snapshot.
type figure[Snapshot any] struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(*Snapshot) int64
}

var totals = []figure[manager.Stats]{
	{describe("available_bytes", "The device's budget, less what other processes have taken of it."), gauge,
		func(s *manager.Stats) int64 { return s.Available }},
	{describe("models", "Registered models."), gauge,
		func(s *manager.Stats) int64 { return int64(len(s.Models)) }},
	{describe("calls_waiting", "Calls that wait for a model, for memory or for a lane."), gauge,
		func(s *manager.Stats) int64 { return int64(s.Waiting) }},
	{describe("calls_running", "Calls that are running."), gauge,
		func(s *manager.Stats) int64 { return int64(s.Running) }},
	{describe("loads_total", "Times that a model's file was parsed."), counter,
		func(s *manager.Stats) int64 { return s.Loads }},
	{describe("swap_ins_total", "Times that weights were brought to the device."), counter,
		func(s *manager.Stats) int64 { return s.SwapIns }},
	{describe("moved_bytes_total", "Bytes that swap-ins moved."), counter,
		func(s *manager.Stats) int64 { return s.MovedBytes }},
	{describe("replays_total", "Calls that ran as CUDA graphs."), counter,
		func(s *manager.Stats) int64 { return s.Replays }},
	{describe("captures_total", "CUDA graphs that were captured."), counter,
		func(s *manager.Stats) int64 { return s.Captures }},
	{describe("shortages_total", "Attempts at a call that ran out of memory."), counter,
		func(s *manager.Stats) int64 { return s.Shortages }},
	{describe("cache_empties_total", "Times that the cache policy emptied the allocator's cache."), counter,
		func(s *manager.Stats) int64 { return s.CacheEmpties }},
}

// Each row here costs a series for every model.
var byModel = []figure[manager.ModelStats]{
	{describe("model_size_bytes", "A model's weights, wherever they are. Zero until it is first loaded.", "model"), gauge,
		func(m *manager.ModelStats) int64 { return m.WeightsBytes }},
	{describe("model_resident", "1 if all of a model's weights are on the device.", "model"), gauge,
		func(m *manager.ModelStats) int64 {
			if m.Tier == manager.TierDevice {
				return 1
			}
			return 0
		}},
	{describe("model_loads_total", "Times that a model's file was parsed.", "model"), counter,
		func(m *manager.ModelStats) int64 { return m.Loads }},
	{describe("model_swap_ins_total", "Times that a model's weights were brought to the device.", "model"), counter,
		func(m *manager.ModelStats) int64 { return m.SwapIns }},
	{describe("model_moved_bytes_total", "Bytes that a model's swap-ins moved.", "model"), counter,
		func(m *manager.ModelStats) int64 { return m.MovedBytes }},
	{describe("model_replays_total", "A model's calls that ran as CUDA graphs.", "model"), counter,
		func(m *manager.ModelStats) int64 { return m.Replays }},
	{describe("model_evictions_total", "Times that a model's weights left a tier.", "model"), counter,
		func(m *manager.ModelStats) int64 { return m.Evictions }},
}

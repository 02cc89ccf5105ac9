package manager

import (
	"cmp"
	"slices"
	"time"

	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

// Counters count events, warm-up included.
type Counters struct {
	Calls      int64 `json:"calls"`    // that succeeded
	Replays    int64 `json:"replays"`  // the calls that ran as CUDA graphs
	Captures   int64 `json:"captures"` // of graphs
	Loads      int64 `json:"loads"`    // times that the file was parsed
	SwapIns    int64 `json:"swap_ins"`
	MovedBytes int64 `json:"moved_bytes"` // by those swap-ins
	Evictions  int64 `json:"evictions"`   // from any tier
	Shortages  int64 `json:"shortages"`   // attempts that ran out of memory
}

// count changes the entry's counters and the totals alike. m.mu is held.
func (m *Manager) count(e *entry, change func(*Counters)) {
	change(&e.counters)
	change(&m.totals)
}

// Stats is a snapshot of a [Manager]. Sizes are in bytes.
type Stats struct {
	Device string `json:"device"`
	Budget int64  `json:"budget_bytes"`
	// Available is the part of Budget in force. It is less while other processes have the rest of the GPU.
	Available int64 `json:"available_bytes"`
	// Used is the sum of the next three.
	Used     int64 `json:"used_bytes"`
	Weights  int64 `json:"weights_bytes"`  // of resident and arriving models, in whole pages
	Reserved int64 `json:"reserved_bytes"` // by the allocator: activations, workspaces, state on a GPU, and its cache
	Graphs   int64 `json:"graph_bytes"`    // by the driver for graphs; an estimate
	// Process is what the system says that the whole process holds, the CUDA context included: NVML's figure on a GPU,
	// and resident memory on the CPU. It is nil if NVML cannot say.
	Process *int64 `json:"process_bytes"`

	Lanes int `json:"lanes"`

	HostBudget int64 `json:"host_budget_bytes"`
	HostUsed   int64 `json:"host_used_bytes"`

	// CacheEmpties counts the times that the [CachePolicy] emptied the allocator's cache.
	CacheEmpties int64 `json:"cache_empties"`

	Waiting int `json:"waiting"` // calls
	Running int `json:"running"`
	Counters
	Models []ModelStats `json:"models"` // by name
}

// ModelStats describes one registered model.
type ModelStats struct {
	Name        string    `json:"name"`
	Path        string    `json:"path"`
	Tier        Tier      `json:"tier"`
	Pinned      bool      `json:"pinned"`
	HostTables  bool      `json:"host_tables"` // calls read its embedding tables in pinned host memory
	InUse       bool      `json:"in_use"`
	DeviceBytes int64     `json:"device_bytes"` // its part of [Stats.Weights]
	HostBytes   int64     `json:"host_bytes"`   // its part of [Stats.HostUsed]
	LastUsed    time.Time `json:"last_used,omitzero"`
	// Info is empty until the model has been loaded. Each method's NoReplay says why this manager runs it through libtorch
	// and not as a graph.
	torchbind.Info
	Counters
}

// Stats takes a snapshot. It works after Close too.
func (m *Manager) Stats() Stats {
	stats := m.snapshot()
	if bytes, err := sysmem.Process(m.device.UUID()); err == nil {
		stats.Process = &bytes
	}
	slices.SortFunc(stats.Models, func(a, b ModelStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats
}

func (m *Manager) snapshot() Stats {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.note(m.observe())
	stats := Stats{
		Device: m.device.String(), Budget: m.budget, Available: m.ledger.Budget, Lanes: m.config.Lanes,
		Used: m.ledger.Used(), Weights: m.ledger.Weights, Reserved: m.ledger.Reserved, Graphs: m.ledger.Graphs,
		HostBudget: m.hostBudget, HostUsed: m.hostUsed, Waiting: m.waiting, Running: m.running, CacheEmpties: m.cache.empties,
		Counters: m.totals, Models: make([]ModelStats, 0, len(m.names)),
	}
	for _, e := range m.names {
		info := e.info
		info.Methods = slices.Clone(info.Methods)
		for i, method := range info.Methods {
			info.Methods[i].NoReplay = m.noReplay(e, method)
		}
		stats.Models = append(stats.Models, ModelStats{
			Name: e.name, Path: e.file.Path(), Tier: e.tier(), Pinned: e.pinned, HostTables: e.hostTables, InUse: e.users > 0,
			DeviceBytes: e.charged, HostBytes: e.hosted, LastUsed: e.lastUsed, Info: info, Counters: e.counters,
		})
	}
	return stats
}

// Model finds one model in the snapshot.
func (s Stats) Model(name string) (ModelStats, bool) {
	at, found := slices.BinarySearchFunc(s.Models, name, func(m ModelStats, name string) int { return cmp.Compare(m.Name, name) })
	if !found {
		return ModelStats{}, false
	}
	return s.Models[at], true
}

package report

import (
	"cmp"
	"slices"

	"github.com/torchmem/torchmem/torchbind"
)

// Version is that of the JSON. It rises when a key is removed or changes its meaning, not when one is added.
const Version = 1

// A Report is the result of [Run].
type Report struct {
	Version      int    `json:"version"`
	Model        string `json:"model"`
	Device       string `json:"device"`
	Product      string `json:"product"`
	Libtorch     string `json:"libtorch"`
	Managed      bool   `json:"managed"`
	WeightsBytes int64  `json:"weights_bytes"`

	Stages []Stage `json:"stages"`

	// PeakBytes is the most that was in use at once during the calls, what-ifs aside: allocated bytes and paged weights.
	// PeakSites is the part that the model's code took, largest first. PeakRest is the rest, such as weights and inputs.
	PeakBytes int64  `json:"peak_bytes"`
	PeakStage string `json:"peak_stage"`
	PeakSites []Site `json:"peak_sites"`
	PeakRest  []Site `json:"peak_rest"`

	OutOfMemory *OutOfMemory `json:"out_of_memory,omitempty"`
	Growth      Growth       `json:"growth"`
	WhatIfs     []WhatIf     `json:"what_ifs,omitempty"`
	Release     []Release    `json:"release"`
	// RunsAgain says that the model was loaded and called once more after its memory had been released.
	RunsAgain bool      `json:"runs_again"`
	Findings  []Finding `json:"findings"`
	// Timeline has at most [MaxPoints] points, and keeps the peaks.
	Timeline []Point `json:"timeline"`
	// Events are all that the allocator did until the iterations, for a profile or a snapshot. The JSON leaves them out.
	Events []torchbind.Event `json:"-"`
}

// AtPeak gives all that was alive at the peak, largest first. It sums to PeakBytes.
func (r *Report) AtPeak() []Site { return largestFirst(slices.Concat(r.PeakSites, r.PeakRest)) }

func largestFirst(sites []Site) []Site {
	slices.SortFunc(sites, func(a, b Site) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line),
			cmp.Compare(a.Module, b.Module), cmp.Compare(a.Operator, b.Operator), cmp.Compare(a.Kind, b.Kind))
	})
	return sites
}

// A Stage gives the memory held when it ended.
type Stage struct {
	Name      string `json:"name"`
	Allocated int64  `json:"allocated_bytes"` // in live tensors and workspaces
	Peak      int64  `json:"peak_bytes"`      // the most allocated during the stage
	Reserved  int64  `json:"reserved_bytes"`  // held by the allocator, its cache included
	// Process is NVML's figure for the process on a GPU, and resident memory on the CPU. It is nil if NVML cannot say.
	Process *int64 `json:"process_bytes"`
	// Account sums to Process. Pinned lies outside it, because it is not on the GPU.
	Account Account `json:"account"`
	Pinned  int64   `json:"pinned_host_bytes"`
}

// A Kind is what some memory is for.
type Kind string

// The rows of an [Account]. Each is measured in its own right, except Unattributed.
const (
	Weights       Kind = "weights"       // parameters, buffers and constants, in the allocator or in the manager's pages
	Inputs        Kind = "inputs"        // the arguments
	Outputs       Kind = "outputs"       // the results that are still held
	Activations   Kind = "activations"   // what operators allocated, and that is neither a result nor a workspace
	Gradients     Kind = "gradients"     // left by a backward pass
	Optimiser     Kind = "optimiser"     // its state
	Workspaces    Kind = "workspaces"    // scratch memory that a library keeps
	Graphs        Kind = "graphs"        // the pools of captured CUDA graphs
	Rounding      Kind = "rounding"      // blocks and pages beyond the bytes asked for
	Cached        Kind = "cached"        // free segments, which emptyCache gives back
	Fragmentation Kind = "fragmentation" // free blocks in segments that are partly in use, which it cannot
	Context       Kind = "context"       // the CUDA context; on the CPU, code and other mapped files
	Kernels       Kind = "kernels"       // kernels and library handles; on the CPU, the C heap and thread stacks
	GoRuntime     Kind = "go"            // on the CPU only: the Go runtime, with this report's own records
	Unattributed  Kind = "unattributed"  // the process's figure less all other rows; it may be negative
)

// Kinds gives the rows of an [Account] in the order to show them.
func Kinds() []Kind {
	return []Kind{
		Weights, Inputs, Outputs, Activations, Gradients, Optimiser, Workspaces, Graphs, Rounding, Cached, Fragmentation,
		Context, Kernels, GoRuntime, Unattributed,
	}
}

// An Account gives bytes by kind. A kind that is missing holds none.
type Account map[Kind]int64

// Total sums the rows.
func (a Account) Total() (bytes int64) {
	for _, n := range a {
		bytes += n
	}
	return bytes
}

// A Site is a place that allocated memory. File and Line are empty for memory that no model code asked for, such as
// weights and inputs. Bytes are as asked for, before rounding.
type Site struct {
	File     string `json:"file"`
	Line     int    `json:"line"`
	Operator string `json:"operator"`
	Module   string `json:"module"`
	Bytes    int64  `json:"bytes"`

	Kind   Kind    `json:"kind"`
	Blocks int     `json:"blocks"`
	Frames []Frame `json:"frames,omitempty"` // innermost first
}

// A Frame is one line of the Python source from which the model was made.
type Frame struct {
	File     string `json:"file"`
	Line     int    `json:"line"`
	Function string `json:"function,omitempty"`
}

// OutOfMemory describes the allocation that failed.
type OutOfMemory struct {
	Stage    string `json:"stage"`
	CapBytes int64  `json:"cap_bytes"` // 0 if the device itself was full
	Asked    Site   `json:"asked"`
	Holders  []Site `json:"holders"` // largest first
}

// Growth describes what repeated calls leave behind.
type Growth struct {
	Iterations int `json:"iterations"` // 0 if growth was not measured
	// BytesPerCall is the mean leak, and 0 if there is none. The Bytes of each site are likewise for one call.
	BytesPerCall int64  `json:"bytes_per_call"`
	Sites        []Site `json:"sites"`
	// EveryCalls is the mean number of calls from one rise to the next: 1 for a steady leak.
	EveryCalls int `json:"every_calls,omitempty"`
	// Rises counts the calls that raised the largest site. With only one, the leak may be a late start instead.
	Rises int `json:"rises,omitempty"`
	// WarmUpBytes were taken during the first WarmUpCalls calls, and then no more.
	WarmUpBytes int64 `json:"warm_up_bytes"`
	WarmUpCalls int   `json:"warm_up_calls"`
	// CacheBytes is the rise of the allocator's free blocks since the first call.
	CacheBytes int64 `json:"cache_bytes"`
	// Allocated is the memory held after each call since the load, with its results freed. It ends at [MaxPoints].
	Allocated []int64 `json:"allocated_bytes,omitempty"`
}

// A WhatIf compares another way of calling the model with the usual call.
type WhatIf struct {
	Name      string `json:"name"`
	Peak      int64  `json:"peak_bytes"`
	ExtraPeak int64  `json:"extra_peak_bytes"`
	ExtraHeld int64  `json:"extra_held_bytes"`
	// ExtraReserved compares the peaks of reserved bytes, each from an emptied cache.
	ExtraReserved int64  `json:"extra_reserved_bytes"`
	Sites         []Site `json:"sites,omitempty"`   // the largest at its peak
	Skipped       string `json:"skipped,omitempty"` // why it could not be tried
}

// A Release gives what one step returned. Each figure is a fall.
type Release struct {
	Step      string `json:"step"`
	Allocated int64  `json:"allocated_bytes"`
	Reserved  int64  `json:"reserved_bytes"`
	Process   *int64 `json:"process_bytes"`
}

// A Finding is something worth knowing, in plain words.
type Finding struct {
	Topic string `json:"topic"` // a fixed word, for programs
	Bytes int64  `json:"bytes"`
	Text  string `json:"text"`
	Cure  string `json:"cure,omitempty"`
}

// MaxPoints bounds [Report.Timeline].
const MaxPoints = 1000

// A Point is the allocator's state after one event.
type Point struct {
	Event    int     `json:"event"` // how many events came before it; the timeline's x axis
	Stage    int     `json:"stage"` // an index into [Report.Stages]
	Live     Account `json:"live"`  // what was in use, which leaves out the cache and all that the driver holds
	Reserved int64   `json:"reserved_bytes"`
}

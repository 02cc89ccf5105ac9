package torchbind

// #include "bridge.h"
import "C"

import (
	"fmt"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/torchmem/torchmem/internal/allocconf"
)

// A Device is the CPU or one GPU. There is one for each in a process, and it is never closed.
type Device struct {
	index     C.int32_t // -1 for the CPU
	model     string
	uuid      string
	pageBytes int64

	paged, pinned, cap atomic.Int64
	watches            watches
	inventory          inventory

	laneMutex sync.Mutex
	lane      *Lane // runs every Model; started on first use
}

var (
	devicesMutex sync.Mutex
	devices      = map[int]*Device{}

	cudaName = regexp.MustCompile(`^cuda(?::(\d{1,3}))?$`)
)

// OpenDevice gives "cpu", "cuda" or "cuda:N". It starts the CUDA context. A GPU that is not there is [ErrNoDevice].
func OpenDevice(name string) (*Device, error) {
	index, err := deviceIndex(name)
	if err != nil {
		return nil, err
	}
	if err := ensureInit(); err != nil {
		return nil, err
	}
	devicesMutex.Lock()
	defer devicesMutex.Unlock()
	if d := devices[index]; d != nil {
		return d, nil
	}
	var info C.tm_device_info
	if err := check(C.tm_device_open(C.int32_t(index), &info)); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	d := &Device{index: C.int32_t(index), model: C.GoString(&info.name[0]), pageBytes: int64(info.page_bytes)}
	if id := C.GoBytes(unsafe.Pointer(&info.uuid), 16); d.IsCUDA() {
		d.uuid = fmt.Sprintf("GPU-%x-%x-%x-%x-%x", id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	}
	d.cap.Store(NoCap)
	devices[index] = d
	return d, nil
}

// GPUCount gives the number of GPUs that libtorch can use, and starts no context. [OpenDevice] says why one is missing.
func GPUCount() int {
	var count C.int32_t
	if ensureInit() != nil || check(C.tm_device_count(&count)) != nil {
		return 0
	}
	return int(count)
}

// IsOpen reports whether [OpenDevice] has already opened the device, and so whether a GPU has its context.
func IsOpen(name string) bool {
	index, err := deviceIndex(name)
	devicesMutex.Lock()
	defer devicesMutex.Unlock()
	return err == nil && devices[index] != nil
}

func deviceIndex(name string) (int, error) {
	if match := cudaName.FindStringSubmatch(name); match != nil {
		return strconv.Atoi("0" + match[1])
	}
	if name != "cpu" {
		return 0, fmt.Errorf("%w: %q is not cpu, cuda or cuda:N", ErrNoDevice, name)
	}
	return -1, nil
}

// IsCUDA reports whether the device is a GPU.
func (d *Device) IsCUDA() bool { return d.index >= 0 }

// String gives "cpu" or "cuda:N".
func (d *Device) String() string {
	if d.IsCUDA() {
		return fmt.Sprintf("cuda:%d", d.index)
	}
	return "cpu"
}

// Product names the hardware, such as "NVIDIA H100 80GB HBM3".
func (d *Device) Product() string { return d.model }

// UUID identifies a GPU to NVML, which may number devices differently. It is empty for the CPU.
func (d *Device) UUID() string { return d.uuid }

// Memory gives a GPU's free and total bytes, as CUDA sees them.
func (d *Device) Memory() (free, total int64, err error) {
	if !d.IsCUDA() {
		return 0, 0, fmt.Errorf("%w: Memory needs a GPU", ErrNoDevice)
	}
	err = check(C.tm_device_memory(d.index, (*C.int64_t)(&free), (*C.int64_t)(&total)))
	return free, total, err
}

// Stats describes the memory that this process holds for a device.
type Stats struct {
	Allocated     int64 `json:"allocated_bytes"` // in live tensors and workspaces
	PeakAllocated int64 `json:"peak_allocated_bytes"`
	Reserved      int64 `json:"reserved_bytes"` // held by the allocator, cached blocks included
	PeakReserved  int64 `json:"peak_reserved_bytes"`
	GraphPools    int64 `json:"graph_pool_bytes"` // the part of Reserved that graphs hold

	// These two lie outside the allocator.
	Paged  int64 `json:"paged_bytes"`  // weights of PagedModels, on the device
	Pinned int64 `json:"pinned_bytes"` // host memory that is pinned for the device

	// These count events since [Device.ResetAccumulatedStats].
	Allocations       int64 `json:"allocations"`
	SystemAllocations int64 `json:"system_allocations"` // requests to the driver or the kernel
	SystemFrees       int64 `json:"system_frees"`
	OutOfMemory       int64 `json:"out_of_memory"`
}

// Stats reads the allocator's counters.
func (d *Device) Stats() (Stats, error) {
	var c C.tm_stats
	err := check(C.tm_stats_get(d.index, &c))
	return d.statsOf(&c), err
}

func (d *Device) statsOf(c *C.tm_stats) Stats {
	return Stats{
		Allocated: int64(c.allocated), PeakAllocated: int64(c.peak_allocated),
		Reserved: int64(c.reserved), PeakReserved: int64(c.peak_reserved), GraphPools: int64(c.graph_pools),
		Paged: d.paged.Load(), Pinned: d.pinned.Load(),
		Allocations: int64(c.allocations), OutOfMemory: int64(c.out_of_memory),
		SystemAllocations: int64(c.system_allocations), SystemFrees: int64(c.system_frees),
	}
}

// ResetPeakStats lowers both peaks to the current figures.
func (d *Device) ResetPeakStats() error { return check(C.tm_stats_reset_peak(d.index)) }

// ResetAccumulatedStats zeroes the event counters.
func (d *Device) ResetAccumulatedStats() error { return check(C.tm_stats_reset_accumulated(d.index)) }

// NoCap lifts the limit set by [Device.SetMemoryCap].
const NoCap = -1

// SetMemoryCap limits the allocator's reserved bytes. An allocation past it empties the cache, and then fails with
// [ErrOutOfMemory]. Memory that is already held stays. A manager sets the cap of its device itself.
func (d *Device) SetMemoryCap(bytes int64) error {
	d.cap.Store(bytes)
	if bytes > 0 && d.IsCUDA() && allocconf.Expandable() {
		// libtorch checks a request, rounded to 2 MiB, against the cap, and then maps whole pages of 20 MiB.
		bytes = max(0, bytes-18<<20)
	}
	return check(C.tm_set_cap(d.index, C.int64_t(bytes)))
}

// MemoryCap gives the limit last set, or [NoCap].
func (d *Device) MemoryCap() int64 { return d.cap.Load() }

// EmptyCache gives the allocator's unused blocks back to the driver or the kernel. On a GPU it waits for running calls.
func (d *Device) EmptyCache() error {
	if d.IsCUDA() {
		cudaBusy.Lock()
		defer cudaBusy.Unlock()
	}
	return check(C.tm_empty_cache(d.index))
}

// ReleaseWorkspaces frees the scratch memory that cuBLAS or MKL keeps for each lane, and that outlives every model.
// Follow it with [Device.EmptyCache]. The next call allocates it again, and graphs are captured again.
func (d *Device) ReleaseWorkspaces() error {
	if d.IsCUDA() {
		cudaBusy.Lock()
		defer cudaBusy.Unlock()
		graphEpoch++
	}
	return check(C.tm_release_workspaces(d.index))
}

func (d *Device) sharedLane() (*Lane, error) {
	d.laneMutex.Lock()
	defer d.laneMutex.Unlock()
	if d.lane == nil {
		lane, err := d.NewLane(0)
		if err != nil {
			return nil, err
		}
		d.lane = lane
	}
	return d.lane, nil
}

package report

import (
	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/torchbind"
)

// Note [Outside the allocator]
// The driver does not say what its memory is for, so each row is the fall of the device's free memory across a window
// in which only that can happen: the context while it starts, and kernels and library handles during the stages that
// first use them, less what the allocator and the manager's pages took meanwhile. Neither reads NVML's figure for the
// process. So the remainder is a real check: it shows what is taken in any other window, and what another process takes
// or frees inside one. On the CPU, the kernel's count for each mapping takes the place of the windows.

// A driver accounts for the memory that lies outside the allocator and the manager's pages.
type driver struct {
	device           *torchbind.Device
	context, kernels int64
	inherited        bool  // the context was there before us, so its row is all that the driver then held
	foreign          int64 // the device's used bytes, less the allocator's and the pages, when the last window closed

	heap   int64 // on the CPU, at the latest stage
	packed packed
}

// packed is the weights, as of a quantised model on the CPU, that libraries keep in memory of their own.
type packed struct {
	bytes  int64 // as in the file
	inHeap int64 // the part that is taken to lie in malloc's arenas, because they grew with the load
	fresh  bool  // inHeap is still to be measured
}

func (d *driver) open(name string) (_ *torchbind.Device, err error) {
	var before map[string]int64
	d.inherited = torchbind.IsOpen(name)
	if name != "cpu" && torchbind.GPUCount() > 0 { // which starts the driver, whose own memory is not the process's
		before = sysmem.FreeByUUID()
	}
	if d.device, err = torchbind.OpenDevice(name); err != nil || !d.device.IsCUDA() {
		d.inherited = false
		return d.device, err
	}
	stats, err := d.device.Stats()
	if err != nil {
		return nil, err
	}
	if process := d.process(); d.inherited && process != nil {
		d.context = *process - stats.Reserved - stats.Paged
	} else if was, known := before[d.device.UUID()]; known {
		free, err := sysmem.NewGPU(d.device.UUID()).Free()
		if err != nil {
			return nil, err
		}
		d.context = was - free
	}
	return d.device, d.closeWindow(stats, false)
}

func (d *driver) closeWindow(stats torchbind.Stats, loads bool) error {
	free, total, err := d.device.Memory()
	foreign := total - free - stats.Reserved - stats.Paged
	if loads {
		d.kernels += foreign - d.foreign
	}
	d.foreign = foreign
	return err
}

// loaded ends a window that is no stage, in which kernels may have been loaded.
func (d *driver) loaded(stats torchbind.Stats) error {
	if !d.device.IsCUDA() {
		return nil
	}
	return d.closeWindow(stats, true)
}

// account ends a stage's window, and gives the process's figure too. On the CPU both come from one reading, since Go may
// return memory between two.
func (d *driver) account(stats torchbind.Stats, segments []torchbind.Segment, loads bool) (Account, *int64, error) {
	if d.device.IsCUDA() {
		err := d.closeWindow(stats, loads)
		return Account{Context: d.context, Kernels: d.kernels}, d.process(), err
	}
	parts, err := sysmem.ResidentParts()
	for _, segment := range segments {
		if segment.Small { // it came from malloc, and has a row already
			parts.Heap -= segment.Size
		}
	}
	if p := &d.packed; p.fresh {
		p.inHeap, p.fresh = min(p.bytes, max(0, parts.Heap-d.heap)), false
	}
	d.heap = parts.Heap
	return Account{Context: parts.Files, Kernels: parts.Heap - d.packed.inHeap, GoRuntime: parts.Go}, &parts.Total, err
}

// process is nil if NVML cannot say.
func (d *driver) process() *int64 {
	bytes, err := sysmem.Process(d.device.UUID())
	if err != nil {
		return nil
	}
	return &bytes
}

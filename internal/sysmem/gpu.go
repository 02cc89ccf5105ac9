package sysmem

import (
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// ErrUnknown means that NVML cannot give a figure.
var ErrUnknown = errors.New("not known to NVML")

// A GPU reads one device's figures. It is found by UUID, because NVML ignores CUDA_VISIBLE_DEVICES.
type GPU struct {
	library func() (nvml.Interface, error)
	uuid    string
	self    identity
}

var systemLibrary = sync.OnceValues(func() (nvml.Interface, error) { return start(nvml.New()) })

func start(library nvml.Interface) (nvml.Interface, error) {
	if status := library.Init(); status != nvml.SUCCESS {
		return nil, fmt.Errorf("%w: it did not start (status %d)", ErrUnknown, int32(status))
	}
	return library, nil
}

// NewGPU names a device. Nothing is opened until a figure is asked for.
func NewGPU(uuid string) GPU { return GPU{systemLibrary, uuid, thisProcess()} }

func (g GPU) device() (nvml.Device, error) {
	library, err := g.library()
	if err != nil {
		return nil, err
	}
	device, status := library.DeviceGetHandleByUUID(g.uuid)
	if status != nvml.SUCCESS {
		return nil, fmt.Errorf("%w: it has no device %s (status %d)", ErrUnknown, g.uuid, int32(status))
	}
	return device, nil
}

// Free gives the device's free bytes.
func (g GPU) Free() (int64, error) {
	device, err := g.device()
	if err != nil {
		return 0, err
	}
	if mode, _, status := device.GetMigMode(); status == nvml.SUCCESS && mode == nvml.DEVICE_MIG_ENABLE {
		return 0, fmt.Errorf("%w: its figure is for the whole GPU, and a process gets one MIG instance", ErrUnknown)
	}
	memory, status := device.GetMemoryInfo()
	if status != nvml.SUCCESS || memory.Free > math.MaxInt64 {
		return 0, fmt.Errorf("%w: the device's memory (status %d)", ErrUnknown, int32(status))
	}
	return int64(memory.Free), nil
}

// Process gives what this process holds on the device, as nvidia-smi shows it. The process must have a context there.
func (g GPU) Process() (int64, error) {
	device, err := g.device()
	if err != nil {
		return 0, err
	}
	processes, status := device.GetComputeRunningProcesses()
	if status != nvml.SUCCESS {
		return 0, fmt.Errorf("%w: the device's processes (status %d)", ErrUnknown, int32(status))
	}
	// A driver that cannot list MPS clients is taken to have none.
	if clients, status := device.GetMPSComputeRunningProcesses(); status == nvml.SUCCESS {
		processes = append(processes, clients...)
	}
	process, found := g.self.among(processes)
	if !found {
		return 0, fmt.Errorf("%w: it does not tell this process from others, as is usual in containers", ErrUnknown)
	}
	// A context takes memory, so 0 is no figure either. Some drivers give it in containers.
	if process.UsedGpuMemory == 0 || process.UsedGpuMemory > math.MaxInt64 {
		return 0, fmt.Errorf("%w: it has no figure for this process", ErrUnknown)
	}
	return int64(process.UsedGpuMemory), nil
}

// Process gives what the process holds of a device: by NVML for a GPU's UUID, and resident memory for an empty one.
func Process(uuid string) (int64, error) {
	if uuid == "" {
		return Resident()
	}
	return NewGPU(uuid).Process()
}

// FreeByUUID gives the free bytes of each GPU that NVML can read. It needs no CUDA context.
func FreeByUUID() map[string]int64 {
	library, err := systemLibrary()
	if err != nil {
		return nil
	}
	free := map[string]int64{}
	count, _ := library.DeviceGetCount()
	for index := range count {
		device, status := library.DeviceGetHandleByIndex(index)
		if status != nvml.SUCCESS {
			continue
		}
		uuid, _ := device.GetUUID()
		if bytes, err := NewGPU(uuid).Free(); err == nil {
			free[uuid] = bytes
		}
	}
	return free
}

package sysmem

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
)

// ErrUnknown means that NVML cannot give a figure.
var ErrUnknown = errors.New("not known to NVML")

// A GPU reads one device's figures. It is found by UUID, because NVML ignores CUDA_VISIBLE_DEVICES.
type GPU struct {
	library func() (nvml.Interface, error)
	uuid    string
}

var systemLibrary = sync.OnceValues(func() (nvml.Interface, error) { return start(nvml.New()) })

func start(library nvml.Interface) (nvml.Interface, error) {
	if status := library.Init(); status != nvml.SUCCESS {
		return nil, fmt.Errorf("%w: it did not start (status %d)", ErrUnknown, status)
	}
	return library, nil
}

// NewGPU names a device. Nothing is opened until a figure is asked for.
func NewGPU(uuid string) GPU { return GPU{systemLibrary, uuid} }

func (g GPU) device() (nvml.Device, error) {
	library, err := g.library()
	if err != nil {
		return nil, err
	}
	device, status := library.DeviceGetHandleByUUID(g.uuid)
	if status != nvml.SUCCESS {
		return nil, fmt.Errorf("%w: it has no device %s (status %d)", ErrUnknown, g.uuid, status)
	}
	return device, nil
}

// Free gives the device's free bytes.
func (g GPU) Free() (int64, error) {
	device, err := g.device()
	if err != nil {
		return 0, err
	}
	memory, status := device.GetMemoryInfo()
	if status != nvml.SUCCESS {
		return 0, fmt.Errorf("%w: the device's memory (status %d)", ErrUnknown, status)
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
		return 0, fmt.Errorf("%w: the device's processes (status %d)", ErrUnknown, status)
	}
	for _, process := range processes {
		// In a container, NVML may use the host's process IDs. But we are on the device, so a lone process is us.
		if (int(process.Pid) == os.Getpid() || len(processes) == 1) && process.UsedGpuMemory != math.MaxUint64 {
			return int64(process.UsedGpuMemory), nil
		}
	}
	return 0, fmt.Errorf("%w: it does not list this process, as is usual in containers", ErrUnknown)
}

// Process gives what the process holds of a device: by NVML for a GPU's UUID, and resident memory for an empty one.
func Process(uuid string) (int64, error) {
	if uuid == "" {
		return Resident()
	}
	return NewGPU(uuid).Process()
}

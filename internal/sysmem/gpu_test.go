package sysmem

import (
	"math"
	"os"
	"testing"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/stretchr/testify/require"
)

const ourPID, neighbourPID, unknown = 7, 8, -1

// A card is what NVML says of one GPU.
type card struct {
	free         uint64
	compute, mps []nvml.ProcessInfo
	mig          int
	status       nvml.Return
}

func (c card) mock() nvml.Device {
	return &mock.Device{
		GetMigModeFunc:                    func() (int, int, nvml.Return) { return c.mig, c.mig, nvml.SUCCESS },
		GetMemoryInfoFunc:                 func() (nvml.Memory, nvml.Return) { return nvml.Memory{Free: c.free}, c.status },
		GetComputeRunningProcessesFunc:    func() ([]nvml.ProcessInfo, nvml.Return) { return c.compute, c.status },
		GetMPSComputeRunningProcessesFunc: func() ([]nvml.ProcessInfo, nvml.Return) { return c.mps, c.status },
	}
}

// inContainer gives the GPU called uuid, to a process that can see one other. Asking for a device by index panics.
func inContainer(uuid string, init nvml.Return, cards map[string]card) GPU {
	library := &mock.Interface{
		InitFunc: func() nvml.Return { return init },
		DeviceGetHandleByUUIDFunc: func(uuid string) (nvml.Device, nvml.Return) {
			if c, ok := cards[uuid]; ok {
				return c.mock(), nvml.SUCCESS
			}
			return nil, nvml.ERROR_NOT_FOUND
		},
	}
	self := identity{pid: ourPID, exists: func(pid uint32) bool { return pid == ourPID || pid == neighbourPID }}
	return GPU{func() (nvml.Interface, error) { return start(library) }, uuid, self}
}

// using takes a process ID and its bytes, in turn.
func using(pairs ...uint64) (processes []nvml.ProcessInfo) {
	for i := 0; i < len(pairs); i += 2 {
		processes = append(processes, nvml.ProcessInfo{Pid: uint32(pairs[i]), UsedGpuMemory: pairs[i+1]})
	}
	return processes
}

func requireFigure(t *testing.T, want int64, read func() (int64, error)) {
	t.Helper()
	got, err := read()
	if want == unknown {
		require.ErrorIs(t, err, ErrUnknown)
		return
	}
	require.NoError(t, err)
	require.Equal(t, want, got)
}

func TestAProcessFigureIsOursOrUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		card
		onHost bool
		want   int64
	}{
		"among the container's IDs":    {card: card{compute: using(neighbourPID, 900, ourPID, 500)}, want: 500},
		"on the host, beside the dead": {card: card{compute: using(4001, 900, ourPID, 500)}, onHost: true, want: 500},
		"alone under a host ID":        {card: card{compute: using(4000, 500)}, want: 500},
		"an MPS client":                {card: card{compute: using(neighbourPID, 30), mps: using(ourPID, 500)}, want: 500},
		"in a MIG instance":            {card: card{compute: using(ourPID, 500, neighbourPID, 900), mig: 1}, want: 500},
		"not listed":                   {want: unknown},
		"among host IDs":               {card: card{compute: using(4000, 500, 4001, 900)}, want: unknown},
		"a stranger has our number":    {card: card{compute: using(ourPID, 900, 4000, 500)}, want: unknown},
		"two have our number":          {card: card{compute: using(ourPID, 900, ourPID, 500)}, want: unknown},
		"the lone one is MPS's server": {card: card{compute: using(4001, 30), mps: using(4000, 500)}, want: unknown},
		"no figure":                    {card: card{compute: using(ourPID, math.MaxUint64)}, want: unknown},
		"a figure of zero":             {card: card{compute: using(ourPID, 0)}, want: unknown},
		"no permission":                {card: card{compute: using(ourPID, 500), status: nvml.ERROR_NO_PERMISSION}, want: unknown},
	} {
		t.Run(name, func(t *testing.T) {
			gpu := inContainer("GPU-a", nvml.SUCCESS, map[string]card{"GPU-a": c.card})
			gpu.self.onHost = c.onHost
			requireFigure(t, c.want, gpu.Process)
		})
	}
}

func TestDevicesAreFoundByUUID(t *testing.T) {
	cards := map[string]card{
		"GPU-a":    {free: 10, compute: using(ourPID, 1)},
		"GPU-b":    {free: 20, compute: using(ourPID, 2)},
		"GPU-mig":  {free: 80, mig: nvml.DEVICE_MIG_ENABLE},
		"GPU-lost": {status: nvml.ERROR_GPU_IS_LOST},
	}
	for uuid, want := range map[string][2]int64{
		"GPU-a": {10, 1}, "GPU-b": {20, 2},
		"GPU-mig": {unknown, unknown}, "GPU-lost": {unknown, unknown}, "GPU-absent": {unknown, unknown},
	} {
		gpu := inContainer(uuid, nvml.SUCCESS, cards)
		requireFigure(t, want[0], gpu.Free)
		requireFigure(t, want[1], gpu.Process)
	}
}

func TestWithoutNVMLFiguresAreUnknown(t *testing.T) {
	gpu := inContainer("GPU-a", nvml.ERROR_LIBRARY_NOT_FOUND, map[string]card{"GPU-a": {free: 10, compute: using(ourPID, 1)}})
	requireFigure(t, unknown, gpu.Free)
	requireFigure(t, unknown, gpu.Process)
}

func TestThisProcessKnowsWhichIDsExist(t *testing.T) {
	require.True(t, thisProcess().exists(uint32(os.Getpid())))
	require.False(t, thisProcess().exists(math.MaxInt32)) // Linux stops at 2^22
}

package manager

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/torchmem/torchmem/internal/sysmem"
	"github.com/torchmem/torchmem/manager/policy"
	"github.com/torchmem/torchmem/torchbind"
)

// Config describes a [Manager]. Only Device is required.
type Config struct {
	// Device is "cpu", "cuda" or "cuda:N".
	Device string
	// Budget is the most that the manager allocates on the device, in bytes. The default is 90% of a GPU's free memory,
	// or half of the host's available memory, within any cgroup limit.
	Budget int64
	// HostBudget is the most that it pins in host memory for a GPU. The default is half of the host's available memory.
	// A model that does not fit is read from its file at each swap-in.
	HostBudget int64
	// Lanes is how many calls run at once. On a GPU each takes about 100 MiB of the budget, and 73 MiB outside it, and the
	// default is one for each GiB of the budget, from 1 to 8. On the CPU, calls that run together divide the operator threads,
	// and the default is one lane for each 256 MiB, but at most 8, and no more than there are threads.
	Lanes int
	// MaxQueue is how many calls may wait for a model, for memory or for a lane. The default is 1,024.
	MaxQueue int
	// Policy picks the models to evict. The default is [policy.Cost].
	Policy policy.Policy
	// Patience is how long a call that needs weights lets others go before it: smaller swap-ins while it waits for a GPU's
	// link, and then calls of resident models while it makes room. On a GPU the first is 25 to 100 ms by default, rising with
	// the latency of recent calls, and the second 25 ms. On the CPU it is about 1.7 ms for each MiB that the call must read.
	Patience time.Duration
	// IdleTimeout evicts a model that has not been called for so long. The default is never.
	IdleTimeout time.Duration
	// EmptyCache says when the allocator's cached blocks go back to the system. The default is [EmptyUnderPressure].
	EmptyCache CachePolicy
	// Logger hears of trouble that fails no call. The default is [slog.Default].
	Logger *slog.Logger

	// DisableReplay runs every call through libtorch, and captures no CUDA graphs. It implies DisableKernels.
	DisableReplay bool
	// DisablePaging moves weights as on a GPU without virtual memory management, which also rules out replay.
	DisablePaging bool
	// DisablePartialEviction evicts models whole.
	DisablePartialEviction bool
	// DisableHostTables moves embedding tables to the GPU like any other weight.
	DisableHostTables bool
	// DisableCompression sends weights to the GPU as they are, and not in a smaller form that it restores bit for bit.
	DisableCompression bool
	// DisableSharing plans each call as if it had the device to itself. Calls that run together are then slower, but their
	// results do not vary in the last bits.
	DisableSharing bool
	// DisableKernels leaves every operator to libtorch, and none to the faster kernels that torchmem has for some on a GPU.
	DisableKernels bool
	// DisableOvertaking admits calls strictly in order, each with all its room made at once.
	DisableOvertaking bool

	poison bool // for tests
}

const (
	defaultMaxQueue = 1024
	// maxLanes is far past the point where more stop helping.
	maxLanes = 64
	// By default, what calls need on every lane leaves most of the budget to weights.
	gpuBudgetPerLane, cpuBudgetPerLane, maxDefaultLanes = 1 << 30, 256 << 20, 8
	// maxStaging holds a batch of 100 images of 3x224x224. Calls that are larger gain nothing from replay.
	maxStaging = 64 << 20
)

func (c Config) validate() error {
	for name, value := range map[string]int64{
		"Budget": c.Budget, "HostBudget": c.HostBudget, "Lanes": int64(c.Lanes),
		"MaxQueue": int64(c.MaxQueue), "IdleTimeout": int64(c.IdleTimeout), "Patience": int64(c.Patience),
	} {
		if value < 0 {
			return fmt.Errorf("%w: %s is negative", ErrConfig, name)
		}
	}
	if c.Lanes > maxLanes {
		return fmt.Errorf("%w: Lanes is %d, and the limit is %d", ErrConfig, c.Lanes, maxLanes)
	}
	if c.Device == "" {
		return fmt.Errorf(`%w: Device is empty; give "cpu", "cuda" or "cuda:N"`, ErrConfig)
	}
	return c.EmptyCache.validate()
}

func (c Config) withDefaults(device *torchbind.Device) (Config, error) {
	c.MaxQueue = cmp.Or(c.MaxQueue, defaultMaxQueue)
	if c.Policy == nil {
		c.Policy = policy.Cost{}
	}
	c.Logger = cmp.Or(c.Logger, slog.Default())

	host := &c.HostBudget
	if !device.IsCUDA() {
		c.HostBudget, host = 0, &c.Budget
	}
	if *host == 0 {
		available, err := sysmem.HostAvailable()
		if err != nil {
			return c, fmt.Errorf("choosing a budget for host memory: %w", err)
		}
		*host = available / 2
	}
	if c.Budget == 0 && device.IsCUDA() {
		free, err := sysmem.NewGPU(device.UUID()).Free()
		if err != nil {
			if free, _, err = device.Memory(); err != nil {
				return c, err
			}
		}
		c.Budget = free / 10 * 9 // libraries load kernels, and make handles, outside the allocator
	}
	if c.Lanes == 0 && device.IsCUDA() {
		c.Lanes = int(min(c.Budget/gpuBudgetPerLane, maxDefaultLanes))
	} else if c.Lanes == 0 {
		settings, err := torchbind.CurrentSettings()
		if err != nil {
			return c, err
		}
		c.Lanes = min(int(min(c.Budget/cpuBudgetPerLane, maxDefaultLanes)), settings.Threads)
	}
	c.Lanes = max(c.Lanes, 1)
	return c, nil
}

// stagingBytes is the size of each lane's staging buffer. Together they take at most a quarter of the host budget.
func (c Config) stagingBytes() int64 {
	const unit = 64 << 10
	return min(maxStaging, c.HostBudget/4/int64(c.Lanes)) / unit * unit
}

package torchbind

// #include "bridge.h"
import "C"

import (
	"fmt"
	"sync"
	"sync/atomic"
)

// An Executor is a way to run TorchScript.
type Executor int

const (
	// Profiling is libtorch's default. It optimises a method during its first calls, which are slow, and its fused
	// kernels can change the last bits of a result.
	Profiling Executor = iota
	// Interpreter runs each operator as written. Replayed graphs always give its results.
	Interpreter
)

// Settings hold for the whole process. They start as libtorch's defaults.
type Settings struct {
	Threads        int  // for each CPU operator
	MatmulTF32     bool // float32 matrix products on CUDA may round their inputs to 10 bits
	CuDNNTF32      bool // likewise convolutions and RNNs
	CuDNNBenchmark bool // cuDNN times its algorithms for each new shape, which takes time and memory
	Executor       Executor
}

// maxThreads is far past any machine. OpenMP aborts the process if it cannot start a thread.
const maxThreads = 4096

var (
	interpretOnly atomic.Bool

	// cudaBusy is held for reading by each call on a GPU. Releasing memory needs the GPUs to itself: it would pull a
	// workspace from under a running kernel, and it spoils a capture.
	cudaBusy sync.RWMutex
	// capturing is held by a capture, and for reading by the calls that libtorch runs on a GPU. While any stream captures,
	// the allocator will not flush its cache for them, and they could fail. Replays allocate nothing, so they go on. It is
	// taken after cudaBusy.
	capturing sync.RWMutex
	// graphEpoch counts the events that leave captured graphs wrong. cudaBusy guards it.
	graphEpoch int
)

// CurrentSettings gives the settings in force.
func CurrentSettings() (Settings, error) {
	if err := ensureInit(); err != nil {
		return Settings{}, err
	}
	var c C.tm_settings
	err := check(C.tm_settings_get(&c))
	settings := Settings{int(c.threads), c.matmul_tf32 != 0, c.cudnn_tf32 != 0, c.cudnn_benchmark != 0, Profiling}
	if interpretOnly.Load() {
		settings.Executor = Interpreter
	}
	return settings, err
}

// Configure lets change edit the current settings, and applies them to later calls. It waits for calls on GPUs.
func Configure(change func(*Settings)) error {
	cudaBusy.Lock()
	defer cudaBusy.Unlock()
	s, err := CurrentSettings()
	if err != nil {
		return err
	}
	change(&s)
	if s.Threads < 1 || s.Threads > maxThreads {
		return fmt.Errorf("%w: Threads is %d, and must be from 1 to %d", ErrArgument, s.Threads, maxThreads)
	}
	if s.Executor != Profiling && s.Executor != Interpreter {
		return fmt.Errorf("%w: Executor is %d, and must be Profiling or Interpreter", ErrArgument, s.Executor)
	}
	graphEpoch++
	interpretOnly.Store(s.Executor == Interpreter)
	c := C.tm_settings{C.int32_t(s.Threads), cBool(s.MatmulTF32), cBool(s.CuDNNTF32), cBool(s.CuDNNBenchmark)}
	return check(C.tm_settings_set(&c))
}

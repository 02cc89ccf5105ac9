package torchbind

// #cgo LDFLAGS: -ldl
// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/torchmem/torchmem"
	"github.com/torchmem/torchmem/internal/setup"
)

// InitOptions controls how [Init] gets the shim.
type InitOptions struct {
	// Install allows downloading libtorch and CMake into the cache if the machine has none.
	Install bool
	// Progress, if set, is told of each slow step.
	Progress func(step string)
}

// Runtime describes the libtorch in this process.
type Runtime struct {
	Version string `json:"libtorch"`
	CUDA    bool   `json:"cuda"` // built with CUDA; there may still be no GPU
	Shim    string `json:"shim"`
}

var (
	initMutex sync.Mutex
	loaded    atomic.Pointer[Runtime]
)

// Init opens libtorch, first compiling the shim if the cache has none for it, which takes about a minute. Other
// functions call it as needed, so call it yourself only to pass options or a context. Once it has succeeded, it does
// nothing.
func Init(ctx context.Context, options InitOptions) (Runtime, error) {
	initMutex.Lock()
	defer initMutex.Unlock()
	if done := loaded.Load(); done != nil {
		return *done, nil
	}
	shim, err := setup.Shim(ctx, torchmem.Source, setup.Options{Install: options.Install, Progress: options.Progress})
	if err != nil {
		return Runtime{}, err
	}
	// LLVM's and Intel's OpenMP threads otherwise spin for 200 ms after each operator, on cores that swap-ins need.
	if _, set := os.LookupEnv("KMP_BLOCKTIME"); !set {
		_ = os.Setenv("KMP_BLOCKTIME", "1")
	}
	path := C.CString(shim)
	defer C.free(unsafe.Pointer(path))
	if err := check(C.tm_open(path)); err != nil {
		return Runtime{}, fmt.Errorf("opening libtorch: %w; `torchmem doctor` may say why", err)
	}
	var version [3]C.int32_t
	var cuda C.int32_t
	if err := check(C.tm_init(&version[0], &cuda)); err != nil {
		return Runtime{}, err
	}
	opened := Runtime{fmt.Sprintf("%d.%d.%d", version[0], version[1], version[2]), cuda != 0, shim}
	loaded.Store(&opened)
	return opened, nil
}

func ensureInit() error {
	_, err := Init(context.Background(), InitOptions{})
	return err
}

package torchbind

// #include "bridge.h"
import "C"

import (
	"errors"
	"regexp"
	"strings"
	"unsafe"

	"github.com/torchmem/torchmem/internal/archive"
)

// Errors to test for with [errors.Is].
var (
	// ErrClosed means that a value was used after Close.
	ErrClosed = errors.New("used after Close")
	// ErrNoDevice means that this machine or this libtorch lacks the device.
	ErrNoDevice = errors.New("device is not available")
	// ErrDeviceLost means that the CUDA context has died. Only a new process can use the GPU again.
	ErrDeviceLost = errors.New("the CUDA context is lost")
	// ErrOutOfMemory means that the memory cap or the device refused an allocation.
	ErrOutOfMemory = errors.New("out of memory")
	// ErrArgument means that a call names no method of the model, or does not match its schema.
	ErrArgument = errors.New("bad argument")
	// ErrTorch means that libtorch or the model raised an error. The [*Error] has the details.
	ErrTorch = errors.New("libtorch error")
	// ErrFormat means that a file is not a whole TorchScript archive.
	ErrFormat = archive.ErrFormat
	// ErrCorrupt means that a file's contents fail their CRC.
	ErrCorrupt = archive.ErrCorrupt
	// ErrChanged means that a file was overwritten while it was open.
	ErrChanged = archive.ErrChanged
	// ErrNotResident means that a [PagedModel] was called while evicted.
	ErrNotResident = errors.New("the model's weights are not on the device")
	// ErrNotStaged means that a call's tensors are too large for its [Lane] to capture.
	ErrNotStaged = errors.New("the call does not fit the staging buffer")
	// ErrStaleGraph means that a [Graph] must be captured again, because workspaces were released, settings changed
	// or its model's tables moved.
	ErrStaleGraph = errors.New("the graph is out of date")
)

// An Error is an exception that was raised inside libtorch.
type Error struct {
	Kind    error  // one of this package's Err variables
	Message string // the cause
	Trace   string // the model's traceback, if it was running
}

func (e *Error) Error() string {
	if errors.Is(e.Kind, ErrTorch) {
		return e.Message
	}
	return e.Kind.Error() + ": " + e.Message
}

func (e *Error) Unwrap() error { return e.Kind }

var errorKinds = map[C.int32_t]error{
	C.TM_FAILED:        ErrTorch,
	C.TM_BAD_ARGUMENT:  ErrArgument,
	C.TM_OUT_OF_MEMORY: ErrOutOfMemory,
	C.TM_NO_DEVICE:     ErrNoDevice,
	C.TM_DEVICE_LOST:   ErrDeviceLost,
	C.TM_TOO_LARGE:     ErrNotStaged,
}

// raisedLine starts the cause, which the interpreter puts after its traceback as Python does.
var raisedLine = regexp.MustCompile(`(?m)^[\w.]*(Error|Exception): `)

// check converts and frees what a shim function returned.
func check(raised *C.tm_error) error {
	if raised == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(raised))
	err := &Error{Kind: errorKinds[raised.kind], Message: strings.TrimSpace(C.GoString(raised.message))}
	if strings.HasPrefix(err.Message, "The following operation failed in the TorchScript interpreter") {
		if at := raisedLine.FindStringIndex(err.Message); at != nil {
			err.Trace = err.Message[:at[0]]
			err.Message = strings.TrimPrefix(strings.TrimPrefix(err.Message[at[0]:], "RuntimeError: "), "builtins.")
		}
	}
	return err
}

func cBool(b bool) C.int32_t {
	if b {
		return 1
	}
	return 0
}

package manager

import "errors"

// Errors to test for with [errors.Is]. Calls also pass on those of package torchbind, such as ErrArgument, ErrTorch,
// ErrCorrupt, ErrChanged and ErrDeviceLost, and those of their context.
var (
	// ErrConfig means that a setting is out of range.
	ErrConfig = errors.New("bad configuration")
	// ErrDeviceBusy means that the device already has an open Manager.
	ErrDeviceBusy = errors.New("the device already has a manager")
	// ErrClosed means that the Manager has been closed.
	ErrClosed = errors.New("the manager is closed")
	// ErrNotFound means that no model has the name.
	ErrNotFound = errors.New("no such model")
	// ErrTooLarge means that a model or a call does not fit the budget, even with every unpinned model evicted.
	ErrTooLarge = errors.New("too large for the budget")
	// ErrQueueFull means that [Config.MaxQueue] calls are already waiting. The call did not run.
	ErrQueueFull = errors.New("too many calls are waiting")
	// ErrPinned means that a pinned model was asked to leave the device.
	ErrPinned = errors.New("the model is pinned")
)

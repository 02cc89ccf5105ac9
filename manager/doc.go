// Package manager serves more TorchScript models than fit in a device's memory.
//
// A [Manager] owns one device and a budget for it. [Manager.Register] names a model file, and [Manager.Infer] calls it.
// The model is loaded when first needed, evicted when others need the room, and brought back on its next call. Results
// are Go values, so there is nothing to free but the Manager. Every method may be called from any goroutine.
//
// # Tiers
//
// A model's weights are on the device, in pinned host memory, or only in its file; see [Tier]. Read-only weights are
// never copied back, so eviction takes microseconds. Whatever a model can write is never dropped, and such a model
// runs one call at a time. The file stays open while the model is registered.
//
// # The budget
//
// The budget covers weights, activations, library workspaces and graphs, and is enforced at each allocation. The CUDA
// context lies outside it. A call is admitted when its weights and its measured peak fit; until then it evicts models
// that are not in use, or waits its turn. A call that runs out of memory is tried again with more room, unless it may
// have written state.
//
// # Contexts
//
// A call returns when its context ends. Work that libtorch has begun runs on, and holds its memory until it is done;
// a load that is under way is finished for the next caller.
package manager

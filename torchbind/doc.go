// Package torchbind loads and calls TorchScript models, and controls libtorch's memory, on the CPU and on CUDA.
//
// A [Device] is the CPU or one GPU, with its allocator. A [Model] is a loaded file, in eval mode, whose calls record no
// gradients. Calls take and give plain Go values; a [Tensor] lives in Go memory and needs no freeing. A [DeviceTensor]
// stays on the device between calls.
//
// # Lifetimes
//
// Whatever has a Close method holds memory that the garbage collector cannot see. Close waits for calls that are using
// the value, and may be repeated. Any other use afterwards gives [ErrClosed]. A value that is collected without Close
// is reported through log/slog, and its memory stays lost.
//
// Arguments are copied before the model runs, so a model can neither change nor keep the caller's slices.
//
// # Threads
//
// Any goroutine may use any value. Models run on a few fixed threads, called lanes, because libtorch keeps streams,
// library handles and thread pools for each thread that calls it: about 100 MiB of GPU memory a thread. All Models on
// a Device share one lane, so their calls run one at a time. A call whose context ends returns at once, but libtorch
// cannot be interrupted, so the lane stays busy until the method ends.
//
// # Watching memory
//
// A [Trace] records each allocation with the [Site] that asked for it, and a [Watch] follows a peak. [Device.Segments]
// and [Device.Tensors] list what is held. Package track builds on them.
//
// # Paging
//
// [File], [PagedModel], [Lane] and [Graph] are the mechanisms that package manager drives. Most programs that serve
// several models want that package instead.
//
// A TorchScript file is code. Load only files that you trust.
package torchbind

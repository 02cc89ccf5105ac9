// Package torchmem serves more TorchScript models than fit in memory, on libtorch's CPU and CUDA back ends.
//
// This package holds only the source of the C++ shim. Programs import one of the two beside it:
//
//   - [github.com/torchmem/torchmem/manager] runs many models under a memory budget.
//   - [github.com/torchmem/torchmem/torchbind] loads and calls one model, and controls libtorch's allocator.
//
// Neither links libtorch. They open the shim at run time, and the shim is compiled once against the libtorch that
// the machine has, so one Go binary serves every supported libtorch, with or without CUDA.
package torchmem

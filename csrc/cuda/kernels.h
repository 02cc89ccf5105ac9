// The shim's own kernels. They are built in as PTX, which the driver compiles for its GPU, so that building the shim
// takes no nvcc. `make kernels` writes that PTX from the sources in kernels/.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace torchmem {

enum class Kernel { kUnfold, kEpilogue, kSplitProduct, kOrderedProduct, kSumParts };

// Compiles the kernel, once for each device. It gives false if the driver cannot, or if the kernel is for other GPUs.
bool compiled(int device, Kernel kernel);

// Queues a kernel that has been compiled. `argument` points to its one parameter.
void launch(int device, Kernel kernel, dim3 grid, cudaStream_t stream, const void* argument);

constexpr unsigned ceil_div(int64_t count, int64_t each) { return (count + each - 1) / each; }

}  // namespace torchmem

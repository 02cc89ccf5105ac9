// What the CUDA sources share.
#pragma once

#include <ATen/ops/arange.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_runtime_api.h>

#include "backend.h"

namespace torchmem {

namespace caching = c10::cuda::CUDACachingAllocator;

// Throws if a CUDA call failed, as TM_DEVICE_LOST if the context has died.
void check(cudaError_t status);

// Makes the device's context current on this thread, which may be any of Go's.
void enter(int device);

cudaStream_t new_stream(int priority = 0);

int attribute(cudaDeviceAttr which, int device);

// See link.cpp.
struct Link {
  void open();
  cudaStream_t copies = nullptr, arrivals = nullptr;
  cudaEvent_t copied = nullptr;
};

Link& link_to(int device);

// The unit in which the device maps memory, or 0 if it cannot.
size_t page_bytes(int device);

// Tells from the native stack whether this allocation is a library's workspace or scratch. See Note [Workspaces].
int16_t library_purpose(int16_t otherwise);

inline uint64_t pool_number(c10::MempoolId_t id) { return id.first + id.second; }  // one of the two is 0

// The memory in which a lane's graphs keep their activations. It goes back to the allocator with the last of them.
struct GraphPool {
  ~GraphPool() { caching::releasePool(device, id); }
  const c10::DeviceIndex device;
  const c10::MempoolId_t id;
};

class CudaLane final : public tm_lane {
 public:
  CudaLane(int device, cudaStream_t stream, std::span<char> staging);
  ~CudaLane() override;

  at::Tensor upload(void* data, at::IntArrayRef sizes, at::ScalarType dtype) override;
  at::Tensor download(const at::Tensor& tensor) override;
  at::Tensor mailbox(int64_t count, at::ScalarType dtype, const void** host) override;
  at::Tensor linear(const Linear& layer, const tm_options& options) override;
  bool fuse(const Epilogue& epilogue) override;
  void await(tm_fence* fence) override;
  void drain() override;

  const cudaStream_t stream;
  bool capturing = false;
  std::weak_ptr<GraphPool> pool;

 private:
  // Takes the next bytes of the staging buffer, or gives NULL.
  char* take(size_t bytes);
  // Gives a stretch of the staging buffer as kernels see it.
  at::Tensor mapped(const char* host, int64_t count, at::ScalarType dtype) const;

  const std::span<char> staging_;
  char* staging_on_device_ = nullptr;
};

// Means that the shim's kernels can read the tensor: it is dense float32 on a GPU.
inline bool is_plain(const at::Tensor& tensor, size_t alignment = sizeof(float)) {
  return tensor.is_cuda() && tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_neg() && tensor.numel() > 0 && tensor.is_contiguous() &&
         reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % alignment == 0;
}

inline const float* floats(const std::optional<at::Tensor>& tensor) {
  return tensor ? tensor->const_data_ptr<float>() : nullptr;
}

// Gives float32 numbers between -1 and 1 that use all their bits, without touching the random generator.
inline at::Tensor noise(at::IntArrayRef sizes, at::Device device, int seed) {
  const auto options = at::TensorOptions(at::kFloat).device(device);
  return at::arange(seed, seed + c10::multiply_integers(sizes), options).sin_().view(sizes);
}

// Keeps a closed lane's stream for the next lane. The allocator files blocks by stream, so none is ever destroyed.
void recycle_stream(int device, cudaStream_t stream);

}  // namespace torchmem

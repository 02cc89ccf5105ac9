// A lane on a GPU: one stream, and a pinned buffer through which inputs and results pass.
#include <ATen/ops/bitwise_or.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "gpu.h"

namespace torchmem {

CudaLane::CudaLane(int index, cudaStream_t stream, std::span<char> staging)
    : tm_lane(torch_device(index)), stream(stream), staging_(staging) {
  if (!staging.empty())
    check(cudaHostGetDevicePointer(reinterpret_cast<void**>(&staging_on_device_), staging.data(), 0));
  c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromExternal(stream, index));
}

CudaLane::~CudaLane() { recycle_stream(device.index(), stream); }

at::Tensor CudaLane::mapped(const char* host, int64_t count, at::ScalarType dtype) const {
  return at::for_blob(staging_on_device_ + (host - staging_.data()), {count})
      .options(at::TensorOptions(dtype).device(device))
      .target_device(device)
      .make_tensor();
}

char* CudaLane::take(size_t bytes) {
  const size_t at = (staging_used + TM_STAGING_ALIGNMENT - 1) / TM_STAGING_ALIGNMENT * TM_STAGING_ALIGNMENT;
  if (at >= staging_.size() || bytes > staging_.size() - at) {
    if (capturing) throw Error(TM_TOO_LARGE, "the results do not fit the staging buffer");
    return nullptr;
  }
  staging_used = at + bytes;
  return staging_.data() + at;
}

// A kernel reads staged inputs across the bus. A memcpy would queue behind every weight that is being swapped in, on
// whichever stream: 10 ms behind 512 MiB, against 45 microseconds for the kernel.
at::Tensor CudaLane::upload(void* from, at::IntArrayRef sizes, at::ScalarType dtype) {
  const at::Tensor host = at::from_blob(from, sizes, at::TensorOptions(dtype));
  const auto* data = static_cast<const char*>(from);
  if (host.numel() == 0) return at::empty(host.sizes(), host.options().device(device));
  if (data < staging_.data() || data >= staging_.data() + staging_.size()) return host.to(device);
  const int64_t words = (host.nbytes() + 7) / 8;
  at::Tensor copy = at::empty({words}, at::TensorOptions(at::kLong).device(device));
  at::bitwise_or_out(copy, mapped(data, words, at::kLong), 0);
  return at::empty({0}, host.options().device(device)).set_(copy.storage(), 0, host.sizes(), host.strides());
}

at::Tensor CudaLane::download(const at::Tensor& tensor) {
  char* to = take(tensor.nbytes());
  if (to == nullptr) return tm_lane::download(tensor);
  if (tensor.numel() > 0) check(cudaMemcpyAsync(to, tensor.data_ptr(), tensor.nbytes(), cudaMemcpyDefault, stream));
  return at::from_blob(to, tensor.sizes(), at::TensorOptions(tensor.scalar_type()));
}

at::Tensor CudaLane::mailbox(int64_t count, at::ScalarType dtype, const void** host) {
  const char* box = take(count * c10::elementSize(dtype));
  *host = box;
  return box ? mapped(box, count, dtype) : at::Tensor();
}

void CudaLane::await(tm_fence* fence) {
  // In a graph, an external wait applies to the fence's latest recording at each launch.
  check(cudaStreamWaitEvent(stream, reinterpret_cast<cudaEvent_t>(fence), capturing ? cudaEventWaitExternal : 0));
}

void CudaLane::drain() { check(cudaStreamSynchronize(stream)); }

}  // namespace torchmem

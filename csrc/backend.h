// What the CPU and CUDA each provide: an allocator to watch, and lanes.
#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/linear.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <memory>
#include <span>

#include "error.h"
#include "trace.h"

namespace torchmem {

struct Linear {
  at::Tensor by_libtorch() const { return at::linear(input, weight, bias); }

  at::Tensor input, weight;
  std::optional<at::Tensor> bias;
};

// What follows a convolution, in the order in which it changes `values`.
struct Epilogue {
  at::Tensor values;
  std::optional<at::Tensor> bias = {}, mean = {}, variance = {}, scale = {}, shift = {};
  double epsilon = 0;
  std::optional<at::Tensor> residual = {};
  bool hardswish = false;
  double low = -INFINITY, high = INFINITY;
};

}  // namespace torchmem

// A thread's connection to a device. This base class serves the CPU.
struct tm_lane {
  explicit tm_lane(at::Device device) : device(device) {}
  virtual ~tm_lane() = default;

  // Copies dense host data into a tensor on the device. It goes around the dispatcher, which a tiny call would notice.
  virtual at::Tensor upload(void* data, at::IntArrayRef sizes, at::ScalarType dtype) {
    at::Tensor copy = at::detail::empty_cpu(sizes, dtype);
    if (copy.numel() > 0) std::memcpy(copy.mutable_data_ptr(), data, copy.nbytes());
    return copy;
  }
  // Gives a host copy of a dense tensor, which is complete after drain().
  virtual at::Tensor download(const at::Tensor& tensor) { return tensor.cpu(); }
  // Gives a tensor that the device writes and the host reads at `host` after drain(), or an undefined one.
  virtual at::Tensor mailbox(int64_t /*count*/, at::ScalarType /*dtype*/, const void** /*host*/) { return {}; }
  // aten::linear, by a faster way if the options allow one. See Note [Products].
  virtual at::Tensor linear(const torchmem::Linear& layer, const tm_options& /*options*/) {
    return layer.by_libtorch();
  }
  // Applies all of an epilogue, or does nothing and gives false. See Note [Epilogues].
  virtual bool fuse(const torchmem::Epilogue& /*epilogue*/) { return false; }
  // Holds back later work until the fence has passed.
  virtual void await(tm_fence* /*fence*/) {}
  // Waits for all of the lane's work.
  virtual void drain() {}

  const at::Device device;
  size_t staging_used = 0;
  int settings_seen = -1;
};

namespace torchmem {

struct Segment {
  struct Block {
    int64_t size, requested;
    bool live;
  };
  uint64_t address, stream, pool;
  int64_t size;
  bool small, expandable;
  std::vector<Block> blocks;
};

struct Backend {
  virtual ~Backend() = default;
  virtual tm_device_info info() = 0;
  // It also brings the recorder up to date.
  virtual tm_stats stats() = 0;
  virtual std::vector<Segment> segments() = 0;
  virtual void reset_peak() = 0;
  virtual void reset_accumulated() = 0;
  virtual void set_cap(int64_t bytes) = 0;
  virtual void empty_cache() = 0;
  virtual void release_workspaces() = 0;
  virtual std::unique_ptr<tm_lane> open_lane(std::span<char> staging) = 0;

  Recorder recorder;
};

Backend& backend(int device);
Backend& cpu_backend();
Backend& cuda_backend(int device);

inline at::Device torch_device(int device) { return device < 0 ? at::Device(at::kCPU) : at::Device(at::kCUDA, device); }

// Counts what one thread allocates on its lane's device, so that concurrent calls are measured apart.
struct Meter {
  int64_t now = 0, peak = 0;
  void add(int64_t bytes) { peak = std::max(peak, now += bytes); }
};
inline thread_local Meter meter;

// Counts refused allocations. The interpreter rethrows everything as std::runtime_error and cuDNN swallows these
// errors, so an exception's type cannot tell whether a call ran out of memory.
inline std::atomic<int64_t> refusals;

// Brings this thread in line with the process's settings.
void apply_settings(tm_lane& lane);

}  // namespace torchmem

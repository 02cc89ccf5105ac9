// A GPU and libtorch's caching allocator on it.
#include <ATen/Context.h>
#include <ATen/core/CachingHostAllocator.h>

#include <cstring>
#include <mutex>

#include "driver.h"
#include "observer.h"

// Declared here because its header needs those of cuBLAS, cuSPARSE and cuSOLVER, which many installs lack.
namespace at::cuda {
__attribute__((visibility("default"))) void clearCublasWorkspaces();
}

namespace torchmem {
namespace {

class Gpu final : public Backend {
 public:
  explicit Gpu(int device) : device_(device), observer_(device, recorder) {
    at::globalContext().lazyInitDevice(at::kCUDA);
    enter(device);
    check(cudaFree(nullptr));  // starts the context
    link.open();
    check(cudaGetDeviceProperties(&properties_, device));
    // The allocator calls trackers under its lock, on the thread that allocates.
    caching::attachAllocatorTraceTracker([this](const auto& event) { track(event); });
  }

  tm_device_info info() override {
    tm_device_info out{};
    std::memcpy(out.name, properties_.name, sizeof out.name);
    std::memcpy(out.uuid, properties_.uuid.bytes, sizeof out.uuid);
    out.page_bytes = page_bytes(device_);
    return out;
  }

  tm_stats stats() override {
    const auto all = observer_.settle();
    const auto &allocated = all.allocated_bytes[0], &reserved = all.reserved_bytes[0];
    return {allocated.current,           allocated.peak,       reserved.current,    reserved.peak, pooled_,
            all.allocation[0].allocated, all.num_device_alloc, all.num_device_free, all.num_ooms};
  }

  std::vector<Segment> segments() override {
    std::vector<Segment> all;
    for (const auto& s : caching::snapshot().segments) {
      if (s.device != device_) continue;
      all.push_back({s.address,
                     reinterpret_cast<uint64_t>(s.stream),
                     pool_number(s.owner_private_pool_id),
                     static_cast<int64_t>(s.total_size),
                     !s.is_large,
                     s.is_expandable,
                     {}});
      for (const auto& b : s.blocks) {
        all.back().blocks.push_back(
            {static_cast<int64_t>(b.size), static_cast<int64_t>(b.requested_size), b.allocated});
      }
    }
    return all;
  }

  void reset_peak() override { caching::resetPeakStats(device_); }
  void reset_accumulated() override {
    observer_.settle();
    caching::resetAccumulatedStats(device_);
    observer_.settle();
  }

  void set_cap(int64_t bytes) override {
    enter(device_);
    const double share = static_cast<double>(bytes) / properties_.totalGlobalMem;
    caching::setMemoryFraction(bytes < 0 ? 1.0 : std::min(share, 1.0), device_);
  }

  void empty_cache() override {
    enter(device_);
    caching::emptyCache();
    at::getHostAllocator(at::kCUDA)->empty_cache();
  }

  void release_workspaces() override {
    enter(device_);
    at::cuda::clearCublasWorkspaces();
  }

  std::unique_ptr<tm_lane> open_lane(std::span<char> staging) override {
    enter(device_);
    std::unique_lock lock(mutex);
    if (spare_streams.empty()) spare_streams.push_back(new_stream());
    const cudaStream_t stream = spare_streams.back();
    spare_streams.pop_back();
    lock.unlock();
    return std::make_unique<CudaLane>(device_, stream, staging);
  }

  Link link;
  std::mutex mutex;
  std::vector<cudaStream_t> spare_streams;

 private:
  template <class Event>
  void track(const Event& event) {
    if (event.device_ != device_) return;
    const auto size = static_cast<int64_t>(event.size_);
    const int64_t in_pool = event.mempool_ != c10::MempoolId_t{0, 0} ? size : 0;
    const auto action = event.action_;
    if (action == Event::ALLOC) meter.add(size);
    if (action == Event::FREE_REQUESTED) meter.add(-size);
    if (action == Event::SEGMENT_ALLOC || action == Event::SEGMENT_MAP) pooled_ += in_pool;
    if (action == Event::SEGMENT_FREE || action == Event::SEGMENT_UNMAP) pooled_ -= in_pool;
    if (action == Event::OOM) refusals++;
    observer_.observe(event);
  }

  const int device_;
  Observer observer_;
  cudaDeviceProp properties_{};
  std::atomic<int64_t> pooled_ = 0;
};

Gpu& gpu(int device) {
  static std::mutex mutex;
  static auto& opened = *new std::unordered_map<int, Gpu*>;
  std::lock_guard lock(mutex);
  Gpu*& found = opened[device];
  if (found) return *found;
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    std::ignore = cudaGetLastError();
    throw Error(TM_NO_DEVICE, "CUDA says: ", cudaGetErrorString(status));
  }
  if (device >= count) throw Error(TM_NO_DEVICE, "this process sees ", count, " CUDA device(s)");
  return *(found = new Gpu(device));
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  std::ignore = cudaGetLastError();  // or libtorch would blame its next kernel launch
  int kind = TM_FAILED;
  switch (static_cast<int>(status)) {
    case cudaErrorMemoryAllocation:
      kind = TM_OUT_OF_MEMORY;
      break;
    case cudaErrorAssert:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorHardwareStackError:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorECCUncorrectable:
    case 226:  // cudaErrorContained; older headers lack these names
    case 721:  // cudaErrorTensorMemoryLeak
    case 810:  // cudaErrorMpsClientTerminated
    case 911:  // cudaErrorExternalDevice
      kind = TM_DEVICE_LOST;
      break;
    default:
      break;
  }
  throw Error(kind, "CUDA error: ", cudaGetErrorString(status));
}

// libtorch's own set_device does nothing if the number is already right, which leaves a new thread with no context.
void enter(int device) { check(cudaSetDevice(device)); }

cudaStream_t new_stream(int priority) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority));
  return stream;
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device));
  return value;
}

Backend& cuda_backend(int device) { return gpu(device); }

Link& link_to(int device) { return gpu(device).link; }

void recycle_stream(int device, cudaStream_t stream) {
  Gpu& owner = gpu(device);
  std::lock_guard lock(owner.mutex);
  owner.spare_streams.push_back(stream);
}

}  // namespace torchmem

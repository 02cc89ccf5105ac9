// The process-wide entry points: settings, devices and lanes.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/GradMode.h>
#include <dlfcn.h>
#include <torch/version.h>

#include "backend.h"
#include "cpu_allocator.h"

namespace torchmem {
namespace {

#ifdef TORCHMEM_CUDA
constexpr bool kHasCuda = true;
#else
constexpr bool kHasCuda = false;
#endif

std::atomic<int> settings_version;

}  // namespace

Backend& backend(int device) {
  if (device < 0) return cpu_backend();
  if constexpr (kHasCuda) return cuda_backend(device);
  throw Error(TM_NO_DEVICE, "this libtorch was built without CUDA");
}

void apply_settings(tm_lane& lane) {
  c10::GradMode::set_enabled(false);  // on every call, because a model can switch it
  if (const int version = settings_version; lane.settings_seen != version) {
    at::init_num_threads();
    lane.settings_seen = version;
  }
}

TM_EXPORT tm_error* tm_init(int32_t* version, int32_t* has_cuda) {
  return guard([&] {
    install_cpu_allocator();
    // libtorch's limit of 10,000 cuDNN plans lets changing shapes take about 2 GiB of host memory for each lane.
    setenv("TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT", "2000", /*overwrite=*/0);
    // With CUDA's 8 queues, some of 8 lanes and the copy stream would share one, and wait for each other's work.
    setenv("CUDA_DEVICE_MAX_CONNECTIONS", "16", /*overwrite=*/0);
    version[0] = TORCH_VERSION_MAJOR;
    version[1] = TORCH_VERSION_MINOR;
    version[2] = TORCH_VERSION_PATCH;
    *has_cuda = kHasCuda;
  });
}

TM_EXPORT tm_error* tm_settings_get(tm_settings* out) {
  return guard([&] {
    const auto& context = at::globalContext();
    at::init_num_threads();
    *out = {at::get_num_threads(), context.allowTF32CuBLAS(), context.allowTF32CuDNN(), context.benchmarkCuDNN()};
  });
}

TM_EXPORT tm_error* tm_settings_set(const tm_settings* settings) {
  return guard([&] {
    auto& context = at::globalContext();
    at::init_num_threads();
    if (settings->threads != at::get_num_threads()) at::set_num_threads(settings->threads);
    context.setAllowTF32CuBLAS(settings->matmul_tf32);
    context.setAllowTF32CuDNN(settings->cudnn_tf32);
    context.setBenchmarkCuDNN(settings->cudnn_benchmark);
    settings_version++;
  });
}

TM_EXPORT tm_error* tm_load_operators(const char* path) {
  return guard([&] {
    dlopen("libtorch.so", RTLD_LAZY);  // operator libraries name it, and only our RPATH may find it
    if (dlopen(path, RTLD_NOW) == nullptr) throw Error(TM_FAILED, dlerror());
  });
}

TM_EXPORT tm_error* tm_device_open(int32_t device, tm_device_info* out) {
  return guard([&] { *out = backend(device).info(); });
}

TM_EXPORT tm_error* tm_stats_get(int32_t device, tm_stats* out) {
  return guard([&] { *out = backend(device).stats(); });
}

TM_EXPORT tm_error* tm_stats_reset_peak(int32_t device) {
  return guard([&] { backend(device).reset_peak(); });
}

TM_EXPORT tm_error* tm_stats_reset_accumulated(int32_t device) {
  return guard([&] { backend(device).reset_accumulated(); });
}

TM_EXPORT tm_error* tm_set_cap(int32_t device, int64_t bytes) {
  return guard([&] { backend(device).set_cap(bytes); });
}

TM_EXPORT tm_error* tm_empty_cache(int32_t device) {
  return guard([&] { backend(device).empty_cache(); });
}

TM_EXPORT tm_error* tm_release_workspaces(int32_t device) {
  return guard([&] { backend(device).release_workspaces(); });
}

TM_EXPORT tm_error* tm_lane_open(int32_t device, void* staging, int64_t size, tm_lane** out) {
  return guard([&] {
    cpu_uncounted = device >= 0;
    *out = backend(device).open_lane({static_cast<char*>(staging), static_cast<size_t>(size)}).release();
  });
}

TM_EXPORT tm_error* tm_lane_close(tm_lane* lane) {
  return guard([&] { delete lane; });
}

}  // namespace torchmem

// Note [Paging]
// A model's weights keep their addresses for life, so tensors and captured graphs never need to learn that they moved.
// Only the memory behind the addresses comes and goes. Creating and mapping an allocation takes 50 to 180 microseconds
// at any size, which the previous copy hides, so no freed page is kept in reserve. Unmapping does not wait for kernels
// or copies: the caller must know that none is running.
#include <cuda.h>
#include <dlfcn.h>

#include "gpu.h"

namespace torchmem {
namespace {

// The driver is opened at run time so that the shim builds, and serves the CPU, on a machine without one.
void* driver_symbol(const char* name) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* symbol = driver ? dlsym(driver, name) : nullptr;
  if (symbol == nullptr) throw Error(TM_NO_DEVICE, "the NVIDIA driver has no ", name);
  return symbol;
}

// The driver and the runtime number their errors alike.
#define TM_DRIVER(name, ...)                                                          \
  [&] {                                                                               \
    static const auto call = reinterpret_cast<decltype(&name)>(driver_symbol(#name)); \
    check(static_cast<cudaError_t>(call(__VA_ARGS__)));                               \
  }()

CUmemAllocationProp memory_on(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  return properties;
}

template <class Body>
tm_error* on_device(int device, Body body) {
  return guard([&] {
    enter(device);
    body();
  });
}

void* address(uint64_t at) { return reinterpret_cast<void*>(at); }

cudaEvent_t event_of(tm_fence* fence) { return reinterpret_cast<cudaEvent_t>(fence); }

}  // namespace

size_t page_bytes(int device) {
  int supported = 0;
  TM_DRIVER(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, device);
  size_t bytes = 0;
  const auto properties = memory_on(device);
  if (supported) TM_DRIVER(cuMemGetAllocationGranularity, &bytes, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  return bytes;
}

TM_EXPORT tm_error* tm_device_count(int32_t* count) {
  return guard([&] { check(cudaGetDeviceCount(count)); });
}

TM_EXPORT tm_error* tm_device_memory(int32_t device, int64_t* free_bytes, int64_t* total) {
  return on_device(device, [&] {
    size_t unused = 0, all = 0;
    check(cudaMemGetInfo(&unused, &all));
    *free_bytes = unused;
    *total = all;
  });
}

TM_EXPORT tm_error* tm_range_reserve(int32_t device, int64_t size, uint64_t* base) {
  return on_device(device, [&] {
    CUdeviceptr start = 0;
    TM_DRIVER(cuMemAddressReserve, &start, size, 0, 0, 0);
    *base = start;
  });
}

TM_EXPORT tm_error* tm_range_free(int32_t device, uint64_t base, int64_t size) {
  return on_device(device, [&] { TM_DRIVER(cuMemAddressFree, base, size); });
}

TM_EXPORT tm_error* tm_pages_map(int32_t device, uint64_t at, int64_t size) {
  return on_device(device, [&] {
    const auto properties = memory_on(device);
    CUmemGenericAllocationHandle memory = 0;
    TM_DRIVER(cuMemCreate, &memory, size, &properties, 0);
    try {
      TM_DRIVER(cuMemMap, at, size, 0, memory, 0);
    } catch (...) {
      TM_DRIVER(cuMemRelease, memory);
      throw;
    }
    TM_DRIVER(cuMemRelease, memory);  // the mapping keeps it alive
    try {
      const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      TM_DRIVER(cuMemSetAccess, at, size, &access, 1);
    } catch (...) {
      TM_DRIVER(cuMemUnmap, at, size);
      throw;
    }
  });
}

TM_EXPORT tm_error* tm_pages_unmap(int32_t device, uint64_t at, int64_t size) {
  return on_device(device, [&] { TM_DRIVER(cuMemUnmap, at, size); });
}

TM_EXPORT tm_error* tm_block_allocate(int32_t device, int64_t size, uint64_t* base) {
  return on_device(device, [&] { check(cudaMalloc(reinterpret_cast<void**>(base), size)); });
}

TM_EXPORT tm_error* tm_block_free(int32_t device, uint64_t base) {
  return on_device(device, [&] { check(cudaFree(address(base))); });
}

TM_EXPORT tm_error* tm_host_pin(int32_t device, void* host, int64_t size, uint64_t* mapped) {
  return on_device(device, [&] {
    check(cudaHostRegister(host, size, cudaHostRegisterMapped));
    check(cudaHostGetDevicePointer(reinterpret_cast<void**>(mapped), host, 0));
  });
}

TM_EXPORT tm_error* tm_host_unpin(int32_t device, void* host) {
  return on_device(device, [&] { check(cudaHostUnregister(host)); });
}

TM_EXPORT tm_error* tm_copy_in(int32_t device, uint64_t to, const void* from, int64_t size) {
  return on_device(
      device, [&] { check(cudaMemcpyAsync(address(to), from, size, cudaMemcpyHostToDevice, copy_stream(device))); });
}

TM_EXPORT tm_error* tm_fill(int32_t device, uint64_t to, int32_t byte, int64_t size) {
  return on_device(device, [&] { check(cudaMemsetAsync(address(to), byte, size, copy_stream(device))); });
}

TM_EXPORT tm_error* tm_fence_new(int32_t device, tm_fence** out) {
  return on_device(
      device, [&] { check(cudaEventCreateWithFlags(reinterpret_cast<cudaEvent_t*>(out), cudaEventDisableTiming)); });
}

TM_EXPORT tm_error* tm_fence_record(int32_t device, tm_fence* fence) {
  return on_device(device, [&] { check(cudaEventRecord(event_of(fence), copy_stream(device))); });
}

TM_EXPORT tm_error* tm_fence_wait(int32_t device, tm_fence* fence) {
  return on_device(device, [&] { check(cudaEventSynchronize(event_of(fence))); });
}

TM_EXPORT tm_error* tm_fence_free(tm_fence* fence) {
  return guard([&] { check(cudaEventDestroy(event_of(fence))); });
}

}  // namespace torchmem

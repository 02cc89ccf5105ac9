// Note [Paging]
// A model's weights keep their addresses for life, so tensors and captured graphs never need to learn that they moved.
// Only the memory behind the addresses comes and goes. Creating and mapping an allocation takes 50 to 180 microseconds
// at any size, which the previous copy hides, so no freed page is kept in reserve. Unmapping does not wait for kernels
// or copies: the caller must know that none is running.
#include "driver.h"

namespace torchmem {
namespace {

CUmemAllocationProp memory_on(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  return properties;
}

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

}  // namespace torchmem

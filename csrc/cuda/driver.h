// Calls into CUDA's driver, from any thread.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "gpu.h"

namespace torchmem {

// The driver is opened at run time so that the shim builds, and serves the CPU, on a machine without one.
inline void* driver_symbol(const char* name) {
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

template <class Body>
tm_error* on_device(int device, Body body) {
  return guard([&] {
    enter(device);
    body();
  });
}

inline void* address(uint64_t at) { return reinterpret_cast<void*>(at); }

}  // namespace torchmem

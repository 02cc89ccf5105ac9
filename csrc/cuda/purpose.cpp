// Note [Workspaces]
// Libraries take their workspaces straight from the caching allocator, which is told nothing about them. The native
// stack does tell: a tensor's storage is made by libtorch's device-independent code or by a resize, cuBLAS's workspace
// by the function that hands out its handle, and whatever else the CUDA kernels ask for is an operator's scratch.
#include <dlfcn.h>
#include <unwind.h>

#include "gpu.h"

namespace torchmem {
namespace {

enum class Caller { kAllocator, kKernel, kBlas, kOther };

Caller look_up(uintptr_t address) {
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(address - 1), &info) == 0) return Caller::kOther;
  const std::string_view file = info.dli_fname, symbol = info.dli_sname ? info.dli_sname : "";
  if (file.find("libc10_cuda") != file.npos) return Caller::kAllocator;
  if (file.find("libtorch_cuda") == file.npos || symbol.find("resize_") != symbol.npos) return Caller::kOther;
  return symbol.find("CUDABlas") != symbol.npos ? Caller::kBlas : Caller::kKernel;
}

Caller caller_at(uintptr_t address) {
  thread_local std::unordered_map<uintptr_t, Caller> known;  // dladdr scans all of a library's symbols
  const auto [found, fresh] = known.try_emplace(address);
  return fresh ? found->second = look_up(address) : found->second;
}

struct Walk {
  int16_t purpose;
  bool reached_allocator = false;
  int kernel_frames = 0;
};

_Unwind_Reason_Code visit_frame(_Unwind_Context* frame, void* state) {
  constexpr int kBlasDepth = 3;  // the handle's function may allocate through two helpers
  Walk& walk = *static_cast<Walk*>(state);
  const Caller caller = caller_at(_Unwind_GetIP(frame));
  walk.reached_allocator |= caller == Caller::kAllocator;
  if (caller == Caller::kAllocator || !walk.reached_allocator) return _URC_NO_REASON;
  if (caller == Caller::kOther) return _URC_END_OF_STACK;
  walk.purpose = caller == Caller::kBlas ? TM_FOR_WORKSPACE : TM_FOR_SCRATCH;
  return caller == Caller::kKernel && ++walk.kernel_frames < kBlasDepth ? _URC_NO_REASON : _URC_END_OF_STACK;
}

}  // namespace

int16_t library_purpose(int16_t otherwise) {
  Walk walk{otherwise};
  _Unwind_Backtrace(visit_frame, &walk);
  return walk.purpose;
}

}  // namespace torchmem

#include "kernels.h"

#include "driver.h"
#include "kernels/epilogue.h"
#include "kernels/product.h"
#include "kernels/unfold.h"
#include "memo.h"

namespace torchmem {
namespace {

struct KernelSource {
  const char* name;
  unsigned threads, shared_bytes;
  const char* ptx;
};

// In the order of Kernel.
constexpr KernelSource kKernels[] = {
    {
        "unfold",
        kUnfoldThreads,
        0,
#include "kernels/unfold.ptx"
    },
    {
        "epilogue",
        kEpilogueThreads,
        0,
#include "kernels/epilogue.ptx"
    },
    {
        "split_product",
        kSplitThreads,
        kSplitSharedBytes,
#include "kernels/split_product.ptx"
    },
    {
        "ordered_product",
        kOrderedThreads,
        0,
#include "kernels/ordered_product.ptx"
    },
    {
        "sum_parts",
        kSumThreads,
        0,
#include "kernels/sum_parts.ptx"
    },
};

CUfunction compile(const KernelSource& source) {
  CUmodule module = nullptr;
  CUfunction function = nullptr;
  TM_DRIVER(cuModuleLoadData, &module, source.ptx);
  TM_DRIVER(cuModuleGetFunction, &function, module, source.name);
  TM_DRIVER(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, source.shared_bytes);
  return function;
}

CUfunction function_of(int device, Kernel kernel) {
  static auto& functions = *new Memo<std::pair<int, Kernel>, CUfunction>;
  return functions.get({device, kernel}, [&]() -> std::optional<CUfunction> {
    try {
      return compile(kKernels[static_cast<int>(kernel)]);
    } catch (const Error& error) {  // each kernel only saves time, and the next CUDA call meets any graver fault
      if (error.kind == TM_OUT_OF_MEMORY) return std::nullopt;
      return nullptr;
    }
  });
}

}  // namespace

bool compiled(int device, Kernel kernel) { return function_of(device, kernel) != nullptr; }

void launch(int device, Kernel kernel, dim3 grid, cudaStream_t stream, const void* argument) {
  const KernelSource& source = kKernels[static_cast<int>(kernel)];
  void* arguments[] = {const_cast<void*>(argument)};
  TM_DRIVER(cuLaunchKernel, function_of(device, kernel), grid.x, grid.y, grid.z, source.threads, 1, 1,
            source.shared_bytes, stream, arguments, nullptr);
}

}  // namespace torchmem

#include "confinement.h"

#include <ATen/Context.h>

#include "driver.h"

// Declared here because libtorch's header hides it from a build without USE_CUDA.
extern "C" __attribute__((visibility("default"))) int32_t torch_get_current_cuda_blas_handle(void** handle);

namespace torchmem {
namespace {

// cuBLAS's headers are missing from many installs, and a libtorch that links it statically hides this.
const auto set_processors = reinterpret_cast<int (*)(void*, int)>(dlsym(RTLD_DEFAULT, "cublasSetSmCountTarget"));

void* blas_handle() {
  void* handle = nullptr;
  TORCH_CHECK(torch_get_current_cuda_blas_handle(&handle) == 0, "cuBLAS could not start");
  return handle;
}

// libtorch calls this setting experimental, and warns of it. Without it, calls are only slower.
template <class Context>
std::optional<int32_t> set_aside(Context& context, std::optional<int32_t> count) {
  if constexpr (requires { context._setSMCarveout_EXPERIMENTAL(count); }) {
    struct : c10::WarningHandler {
      void process(const c10::Warning&) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
    const auto before = context._SMCarveout_EXPERIMENTAL();
    context._setSMCarveout_EXPERIMENTAL(count);
    return before;
  }
  return std::nullopt;
}

}  // namespace

Confinement::Confinement(int device, int sharers) {
  if (sharers <= 1) return;
  const int all = attribute(cudaDevAttrMultiProcessorCount, device), own = std::max(all / sharers, 1);
  handle_ = blas_handle();
  if (set_processors) set_processors(handle_, own);
  before_ = set_aside(at::globalContext(), all - own);
}

Confinement::~Confinement() {
  if (handle_ == nullptr) return;
  if (set_processors) set_processors(handle_, 0);
  set_aside(at::globalContext(), before_);
}

}  // namespace torchmem

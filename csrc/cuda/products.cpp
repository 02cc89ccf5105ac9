// Note [Products]
// Float32 matrix products are most of a transformer's time, and libtorch plans each as if it ran alone. Calls that
// share a GPU need not match its last bits, so they take three other ways.
//
// cuBLAS spreads a small product over every multiprocessor, in tiles too small to be efficient. Told of fewer, it picks
// larger tiles, and calls that run together all end sooner.
//
// libtorch gives a layer with a bias to cuBLASLt, whose workspace is too small to split the sum of a product with few
// rows. Without the bias it goes to cuBLAS proper, which has the room.
//
// Hopper's tensor cores are seven times as fast, but read only 11 bits of a number. So for a product with many rows,
// each number is split into a high and a low term, and all but low times low are multiplied. Tensor cores also truncate
// as they sum, so the small terms come first, and each stretch of 512 is added to the result by ordinary rounding. The
// error is then about 1e-6, as float32's own is in a long sum.
#include "products.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/linear.h>

#include "driver.h"
#include "split.h"

// Declared here because libtorch's header hides it from a build without USE_CUDA.
extern "C" __attribute__((visibility("default"))) int32_t torch_get_current_cuda_blas_handle(void** handle);

namespace torchmem {
namespace {

// cuBLAS's headers are missing from many installs, and a libtorch that links it statically hides these.
const auto set_processors = reinterpret_cast<int (*)(void*, int)>(dlsym(RTLD_DEFAULT, "cublasSetSmCountTarget"));
const auto gemm =
    reinterpret_cast<int (*)(void*, int, int, int, int, int, const void*, const void*, int, int, const void*, int, int,
                             const void*, void*, int, int, int, int)>(dlsym(RTLD_DEFAULT, "cublasGemmEx"));
constexpr int kAsIs = 0, kTransposed = 1, kFloat32 = 0, kComputeInTF32 = 77, kAnyAlgorithm = -1;

// From here on, a product fills a GPU without splitting its sum, and outweighs the splitting of its numbers.
constexpr int64_t kManyRows = 1024, kManyColumns = 512, kManyTerms = 256;
// Factors are split a tile at a time, which bounds their room at 48 MiB.
constexpr int64_t kStretch = 512, kTile = 4096;

void* blas_handle() {
  void* handle = nullptr;
  TORCH_CHECK(torch_get_current_cuda_blas_handle(&handle) == 0, "cuBLAS could not start");
  return handle;
}

int attribute(cudaDeviceAttr which, int device) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, device));
  return value;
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

bool is_plain(const at::Tensor& tensor) {
  return tensor.is_cuda() && tensor.scalar_type() == at::kFloat && tensor.layout() == at::kStrided &&
         !tensor.is_nested() && !tensor.is_neg() && tensor.numel() > 0;
}

// Other GPUs' tensor cores are not so much faster, or have not been measured.
bool has_fast_tf32(int device) {
  static const bool forbidden = std::getenv("NVIDIA_TF32_OVERRIDE") != nullptr;
  return gemm && !forbidden && attribute(cudaDevAttrComputeCapabilityMajor, device) == 9 &&
         kernel(device, kSplit, "split");
}

// Adds input times the transpose of weight to result. All are matrices with dense rows.
void add_split_product(const CudaLane& lane, const at::Tensor& result, const at::Tensor& input,
                       const at::Tensor& weight) {
  const int64_t rows = input.size(0), columns = weight.size(0), terms = input.size(1);
  const int64_t stretches = (terms + kStretch - 1) / kStretch,
                stretch = ((terms + stretches - 1) / stretches + 31) / 32 * 32;
  const at::Tensor left = at::empty({std::min(rows, kTile), 3 * stretch}, input.options());
  const at::Tensor right = at::empty({std::min(columns, kTile), 3 * stretch}, input.options());
  const cudaFunction_t split_kernel = kernel(lane.device.index(), kSplit, "split");
  void* const handle = blas_handle();
  for (int64_t term = 0; term < terms; term += stretch) {
    const int width = std::min(stretch, terms - term);
    // Gives the number of rows in the tile.
    const auto split = [&](const at::Tensor& matrix, int64_t first, const at::Tensor& into, uint32_t low) {
      const int count = std::min(kTile, matrix.size(0) - first);
      const float* from = matrix.const_data_ptr<float>() + first * matrix.stride(0) + term;
      int64_t pitch = matrix.stride(0) * sizeof(float);
      void* to = into.data_ptr();
      void* arguments[] = {&from, &pitch, &to, &low};
      TM_DRIVER(cuLaunchKernel, split_kernel, count, 1, 1, width, 1, 1, 0, lane.stream, arguments, nullptr);
      return count;
    };
    for (int64_t column = 0; column < columns; column += kTile) {
      const int across = split(weight, column, right, 1);
      for (int64_t row = 0; row < rows; row += kTile) {
        const int down = split(input, row, left, 0);
        const float one = 1;
        const int status =
            gemm(handle, kTransposed, kAsIs, across, down, 3 * width, &one, right.data_ptr(), kFloat32, 3 * width,
                 left.data_ptr(), kFloat32, 3 * width, &one, result.data_ptr<float>() + row * columns + column,
                 kFloat32, columns, kComputeInTF32, kAnyAlgorithm);
        TORCH_CHECK(status == 0, "cublasGemmEx failed with status ", status);
      }
    }
  }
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

at::Tensor CudaLane::shared_linear(const at::Tensor& input, const at::Tensor& weight,
                                   const std::optional<at::Tensor>& bias) {
  // libtorch also gets all that is wrong, so that it raises its own errors.
  if (!is_plain(input) || !is_plain(weight) || input.dim() < 2 || weight.dim() != 2 ||
      input.size(-1) != weight.size(1) ||
      (bias && !(is_plain(*bias) && bias->dim() == 1 && bias->size(0) == weight.size(0))) ||
      at::globalContext().allowTF32CuBLAS()) {
    return at::linear(input, weight, bias);
  }
  const int64_t terms = weight.size(1), columns = weight.size(0), rows = input.numel() / terms;
  if (rows > 1 && rows < kManyRows && bias) return at::linear(input, weight).add_(*bias);
  // Tensor cores need rows that start at multiples of 16 bytes.
  if (rows < kManyRows || columns < kManyColumns || columns > INT_MAX || columns % 4 != 0 || terms < kManyTerms ||
      terms % 4 != 0 || !input.is_contiguous() || weight.stride(1) != 1 || !has_fast_tf32(device.index())) {
    return at::linear(input, weight, bias);
  }
  auto sizes = input.sizes().vec();
  sizes.back() = columns;
  at::Tensor result = at::empty(sizes, input.options());
  bias ? result.copy_(*bias) : result.zero_();
  add_split_product(*this, result, input.view({rows, terms}), weight);
  return result;
}

}  // namespace torchmem

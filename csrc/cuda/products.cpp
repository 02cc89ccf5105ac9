// Note [Products]
// Float32 linear layers are most of a transformer's time. On Hopper, two kernels of the shim's own stand in for cuBLAS.
//
// A call that shares the GPU need not match libtorch's last bits. Tensor cores are seven times as fast, but read only
// 11 bits of a number. So each number is split into a high and a low term, and all but low times low are multiplied.
// Tensor cores also truncate as they sum, so the small terms come first, and each step of 32 is added to the result by
// ordinary rounding. The error is then about 5e-7, which is no more than cuBLAS's own in float32.
//
// A call that is alone must give libtorch's very bits. For a layer with few rows, cuBLASLt cuts the sum into a few
// parts and takes each part's terms in order, but with kernels that leave most of the GPU idle. A better kernel that
// sums in the same order gives the same bits. That order is not documented, so it is found by trial, once for each
// shape: a shape stays with libtorch unless exactly one order reproduces its result for noise.
//
// Where neither kernel applies, a call that shares only adds the bias afterwards. libtorch gives a layer with a bias to
// cuBLASLt, whose workspace is too small to split the sum of a product with few rows well. Without one it goes to
// cuBLAS proper.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>

#include <set>

#include "gpu.h"
#include "kernels.h"
#include "kernels/product.h"
#include "memo.h"

namespace torchmem {
namespace {

// Below these, a layer's time is that of reading its weight or of starting a kernel.
constexpr int64_t kFewestRows = 32, kFewestColumns = 256, kFewestTerms = 256;
// From here on, cuBLAS fills a GPU without cutting the sum.
constexpr int64_t kManyRows = 1024;
// With more results than this, cuBLAS is as fast as the ordered kernel.
constexpr int64_t kMostOrderedResults = 1 << 19, kMostOrderedParts = 16;
// cuBLASLt picks its kernel by the alignment of the matrices, up to this.
constexpr size_t kBestAlignment = 256;
constexpr int64_t kMostColumns = 65535 * kOrderedColumns;  // a grid's y has 16 bits

struct Shape {
  explicit Shape(const Linear& layer)
      : columns(layer.weight.size(0)), terms(layer.weight.size(1)), rows(layer.input.numel() / terms) {}

  int64_t columns, terms, rows;
};

// How a sum is taken: in parts of `span` terms, with the bias after the first part or after all.
struct Order {
  auto operator<=>(const Order&) const = default;

  int span = 0;  // 0 stands for no order
  bool bias_first = false;
};

// libtorch gets all else, wrong arguments included, so that it raises its own errors.
bool is_float32(const Linear& layer) {
  const auto& [input, weight, bias] = layer;
  return is_plain(input) && is_plain(weight) && input.dim() >= 2 && weight.dim() == 2 &&
         input.size(-1) == weight.size(1) &&
         (!bias || (is_plain(*bias) && bias->dim() == 1 && bias->size(0) == weight.size(0))) &&
         !at::globalContext().allowTF32CuBLAS();
}

// Other GPUs' tensor cores are not so much faster, or have not been measured.
bool suits_kernels(const Linear& layer) {
  const auto [columns, terms, rows] = Shape(layer);
  return rows >= kFewestRows && rows <= INT_MAX / 2 && columns >= kFewestColumns && columns <= kMostColumns &&
         terms >= kFewestTerms && terms <= INT_MAX / 2 && terms % 4 == 0 && is_plain(layer.input, kBestAlignment) &&
         is_plain(layer.weight, kBestAlignment) &&
         attribute(cudaDevAttrComputeCapabilityMajor, layer.input.get_device()) == 9;
}

bool can_run(const CudaLane& lane, Kernel product) {
  return compiled(lane.device.index(), product) && compiled(lane.device.index(), Kernel::kSumParts);
}

at::Tensor multiply(const CudaLane& lane, Kernel kernel, const Linear& layer, Order order) {
  const auto [columns, terms, rows] = Shape(layer);
  const int parts = ceil_div(terms, order.span);
  auto sizes = layer.input.sizes().vec();
  sizes.back() = columns;
  const at::Tensor result = at::empty(sizes, layer.input.options());
  const at::Tensor partial = parts > 1 ? at::empty({parts, rows, columns}, result.options()) : result;
  const Product product{floats(layer.input),
                        floats(layer.weight),
                        floats(layer.bias),
                        result.data_ptr<float>(),
                        partial.data_ptr<float>(),
                        int(rows),
                        int(columns),
                        int(terms),
                        parts,
                        order.span,
                        order.bias_first};
  const bool splits = kernel == Kernel::kSplitProduct;
  const dim3 grid(ceil_div(rows, splits ? kSplitTile : kOrderedRows),
                  ceil_div(columns, splits ? kSplitTile : kOrderedColumns), parts);
  launch(lane.device.index(), kernel, grid, lane.stream, &product);
  if (parts > 1) {
    launch(lane.device.index(), Kernel::kSumParts, ceil_div(rows * columns, kSumThreads * kSumsPerThread), lane.stream,
           &product);
  }
  return result;
}

// Gives the span that cuts a sum into at most so many parts, as a multiple of `unit`.
int span_for(int64_t terms, int64_t parts, int unit) { return ceil_div(ceil_div(terms, parts), unit) * unit; }

// Cuts the sum until the layer has blocks enough for its share of the GPU. Each part keeps at least 8 steps.
Order shared_order(const Shape& shape, int sharers) {
  const int64_t tiles = int64_t{ceil_div(shape.rows, kSplitTile)} * ceil_div(shape.columns, kSplitTile);
  const int64_t parts = std::min(std::min(64, 256 / sharers) / tiles, shape.terms / kProductStep / 8);
  return {span_for(shape.terms, std::max<int64_t>(parts, 1), kProductStep)};
}

// Gives the orders in which the ordered kernel reproduces libtorch for this weight.
std::set<Order> matching_orders(const CudaLane& lane, int64_t rows, const at::Tensor& weight) {
  const int64_t columns = weight.size(0), terms = weight.size(1);
  const Linear trial{noise({rows, terms}, lane.device, 1), weight, noise({columns}, lane.device, 2)};
  const at::Tensor wanted = trial.by_libtorch();
  std::set<Order> orders{{int(terms)}};
  for (int parts = 2; parts <= kMostOrderedParts; parts++) {
    for (const int unit : {8, 16, 32})
      orders.insert({{span_for(terms, parts, unit), false}, {span_for(terms, parts, unit), true}});
  }
  // One row rules out nearly all of them cheaply.
  const Linear first_row{trial.input.narrow(0, 0, 1), trial.weight, trial.bias};
  std::erase_if(orders, [&](Order order) {
    return !multiply(lane, Kernel::kOrderedProduct, first_row, order).equal(wanted.narrow(0, 0, 1)) ||
           !multiply(lane, Kernel::kOrderedProduct, trial, order).equal(wanted);
  });
  return orders;
}

Order libtorchs_order(const CudaLane& lane, const Linear& layer) {
  static auto& known = *new Memo<std::array<int64_t, 4>, Order>;
  const Shape shape(layer);
  if (shape.rows * shape.columns > kMostOrderedResults || !layer.bias || !is_plain(*layer.bias, kBestAlignment))
    return {};
  return known.get({lane.device.index(), shape.rows, shape.columns, shape.terms}, [&]() -> std::optional<Order> {
    if (lane.capturing || !can_run(lane, Kernel::kOrderedProduct)) return std::nullopt;
    // The layer's own weight takes no more memory, but one of zeros suits every order.
    auto orders = matching_orders(lane, shape.rows, layer.weight);
    if (orders.size() > 1) orders = matching_orders(lane, shape.rows, noise(layer.weight.sizes(), lane.device, 3));
    return orders.size() == 1 ? *orders.begin() : Order{};
  });
}

}  // namespace

at::Tensor CudaLane::linear(const Linear& layer, const tm_options& options) {
  const bool shares = options.sharers > 1;
  if (!(shares || options.kernels) || !is_float32(layer)) return layer.by_libtorch();
  const Shape shape(layer);
  if (options.kernels && suits_kernels(layer)) {
    if (shares && can_run(*this, Kernel::kSplitProduct)) {
      return multiply(*this, Kernel::kSplitProduct, layer, shared_order(shape, options.sharers));
    }
    if (const Order order = shares ? Order{} : libtorchs_order(*this, layer); order.span > 0) {
      return multiply(*this, Kernel::kOrderedProduct, layer, order);
    }
  }
  if (shares && shape.rows > 1 && shape.rows < kManyRows && layer.bias) {
    return at::linear(layer.input, layer.weight).add_(*layer.bias);
  }
  return layer.by_libtorch();
}

}  // namespace torchmem

// A float32 linear layer whose sums take their terms strictly in order. See Note [Products].
#include "product.h"

using namespace torchmem;

namespace {

// A warp is 4 threads down and 8 across.
constexpr int kDown = kOrderedRows / (kOrderedThreads / 8), kAcross = kOrderedColumns / 8;
constexpr int kQuads = kProductStep / 4, kLines = kOrderedRows + kOrderedColumns, kStages = 3;
constexpr int kLinesAtOnce = kOrderedThreads / kQuads;

// A step of the input's rows and then of the weight's. One more quad keeps neighbouring lines in different banks.
using Stage = float4[kLines][kQuads + 1];

// A thread's share of each step's copies.
class Loader {
 public:
  __device__ Loader(const Product& p, int end) : line_(threadIdx.x / kQuads), quad_(threadIdx.x % kQuads), end_(end) {
#pragma unroll
    for (int i = 0; i < kLines / kLinesAtOnce; i++) {
      const int row = blockIdx.x * kOrderedRows + line_ + i * kLinesAtOnce;
      const int column = blockIdx.y * kOrderedColumns + line_ + i * kLinesAtOnce - kOrderedRows;
      const bool of_input = i * kLinesAtOnce < kOrderedRows, exists = of_input ? row < p.rows : column < p.columns;
      from_[i] = (of_input ? p.input : p.weight) + size_t(exists ? of_input ? row : column : 0) * p.terms;
      bytes_[i] = exists ? 16 : 0;
    }
  }

  // What lies past an end becomes zeros. Reading the last row in its place would make all blocks queue for that row.
  __device__ void start(Stage& stage, int first_term) const {
    const int term = first_term + 4 * quad_;
#pragma unroll
    for (int i = 0; i < kLines / kLinesAtOnce; i++) {
      const unsigned to = __cvta_generic_to_shared(&stage[line_ + i * kLinesAtOnce][quad_]);
      asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(to),
                   "l"(from_[i] + min(term, end_ - 4)), "r"(term < end_ ? bytes_[i] : 0));
    }
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

 private:
  const float* from_[kLines / kLinesAtOnce];
  int bytes_[kLines / kLinesAtOnce];
  const int line_, quad_, end_;
};

}  // namespace

extern "C" __global__ __launch_bounds__(kOrderedThreads) void ordered_product(const Product p) {
  __shared__ Stage stages[kStages];
  const int begin = blockIdx.z * p.span, end = min(begin + p.span, p.terms);
  // Shared memory serves a warp twice as fast if neighbouring threads read the same quad.
  const int lane = threadIdx.x % 32, down = threadIdx.x / 32 * 4 * kDown + lane / 16 * 2 + lane % 2;
  const int across = lane / 2 % 8;

  const Loader loader(p, end);
#pragma unroll
  for (int i = 0; i < kStages - 1; i++) loader.start(stages[i], begin + i * kProductStep);

  float sums[kDown][kAcross] = {};
#pragma unroll 1
  for (int step = 0, term = begin; term < end; step++, term += kProductStep) {
    asm volatile("cp.async.wait_group %0;" ::"n"(kStages - 2) : "memory");
    __syncthreads();
    loader.start(stages[(step + kStages - 1) % kStages], term + (kStages - 1) * kProductStep);
    const Stage& stage = stages[step % kStages];
#pragma unroll
    for (int quad = 0; quad < kQuads; quad++) {
#pragma unroll
      for (int i = 0; i < kDown * kAcross; i++) {
        const float4 x = stage[down + i / kAcross * 4][quad], w = stage[kOrderedRows + across + i % kAcross * 8][quad];
        float& sum = sums[i / kAcross][i % kAcross];
        sum = fmaf(x.w, w.w, fmaf(x.z, w.z, fmaf(x.y, w.y, fmaf(x.x, w.x, sum))));
      }
    }
  }
  asm volatile("cp.async.wait_all;" ::: "memory");

  float* const out = p.parts > 1 ? p.partial + size_t{blockIdx.z} * p.rows * p.columns : p.result;
#pragma unroll
  for (int j = 0; j < kAcross; j++) {
    const int column = blockIdx.y * kOrderedColumns + across + j * 8;
    if (column >= p.columns) break;
    const float bias = p.bias && p.parts == 1 ? p.bias[column] : 0;
#pragma unroll
    for (int i = 0; i < kDown; i++) {
      const int row = blockIdx.x * kOrderedRows + down + i * 4;
      if (row < p.rows) out[size_t(row) * p.columns + column] = sums[i][j] + bias;
    }
  }
}

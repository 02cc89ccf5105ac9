// A float32 linear layer on Hopper's tensor cores. See Note [Products].
//
// A block has two groups of four warps, which take turns at the tensor cores. Each has 64 rows of the weight, which go
// straight to its registers. Both read the same 128 rows of the input from shared memory. While one multiplies, the
// other splits its next weights, and its half of the input for the step after that.
#include <float.h>
#include <stdint.h>

#include "product.h"

using namespace torchmem;

namespace {

constexpr int kSums = 64, kRowBytes = kProductStep * 4, kLowOffset = kStageBytes / 2;

struct Terms {
  float high, low;
};

// The low term is finite if the number is, has its sign, and is zero only below 2^-109. So infinities multiply as they
// should.
__device__ Terms split(float number) {
  const float high = __uint_as_float(__float_as_uint(number) & 0xffffe000);
  float finite;
  asm("min.xorsign.abs.f32 %0, %1, %2;" : "=f"(finite) : "f"(high), "f"(FLT_MAX));
  return {high, fmaf(number, 0x1p-40f, number - finite)};
}

struct Quad {
  float at[4];
};

// The compiler would move a read-only load past the barrier, and nearer to its use.
__device__ Quad load(const float* from, bool exists) {
  const float4 got = exists ? __ldcg(reinterpret_cast<const float4*>(from)) : float4{};
  return {got.x, got.y, got.z, got.w};
}

#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define ALL_SUMS SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48)

// Starts 8 terms of a group's 64 x 128 sums. `input` is an address in shared memory.
template <bool kAdd>
__device__ void multiply(float (&sums)[kSums], const Quad& weight, uint32_t input) {
  constexpr uint64_t kLayout =
      1ULL << 62 | uint64_t{kSwizzleBytes / 16} << 32 | 1 << 16;  // rows of 128 bytes, swizzled
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n128k8.f32.tf32.tf32 {"
      "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,%22,%23,"
      "%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,"
      "%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
      "}, {%64,%65,%66,%67}, %68, %69, 1, 1;"
      : ALL_SUMS
      : "r"(__float_as_uint(weight.at[0])), "r"(__float_as_uint(weight.at[1])), "r"(__float_as_uint(weight.at[2])),
        "r"(__float_as_uint(weight.at[3])), "l"(kLayout | input / 16), "n"(int{kAdd}));
}

__device__ void await_turn(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(kSplitThreads) : "memory");
}
__device__ void give_turn(int group) {
  asm volatile("bar.arrive %0, %1;" ::"r"(1 + group), "n"(kSplitThreads) : "memory");
}

// A thread's share of the input: four terms of four rows. The order of a step's terms is free, and is the one in which
// threads load their weights 16 bytes at a time. A warp has every other row, so that its stores meet in no bank.
class InputShare {
 public:
  __device__ InputShare(const Product& p, int first_row, uint32_t stages) {
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, row = warp / 2 * 8 + warp % 2 + lane / 8 * 2;
    term_ = lane % 8 * 4;
    to_ = stages + row * kRowBytes + (lane % 8 / 4 ^ row % 8) * 16 + lane % 4 * 4;
#pragma unroll
    for (int i = 0; i < 4; i++) from_[i] = p.input + size_t(first_row + row + 32 * i) * p.terms + term_;
    rows_left_ = p.rows - first_row - row;
  }

  __device__ void fetch(int term, int end) {
#pragma unroll
    for (int i = 0; i < 4; i++) held_[i] = load(from_[i] + term, term + term_ < end && 32 * i < rows_left_);
  }

  __device__ void store(int stage) const {
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const Terms terms = split(held_[i / 4].at[i % 4]);
      const uint32_t at = (to_ ^ i % 4 * 32) + stage % kSplitStages * kStageBytes + i / 4 * 32 * kRowBytes;
      asm volatile("st.shared.f32 [%0], %1; st.shared.f32 [%0 + %3], %2;" ::"r"(at), "f"(terms.high), "f"(terms.low),
                   "n"(kLowOffset));
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }

 private:
  const float* from_[4];
  uint32_t to_;
  int term_, rows_left_;
  Quad held_[4];
};

// A thread's share of the weight: eight terms of two rows.
class WeightShare {
 public:
  __device__ WeightShare(const Product& p, int column) : term_(threadIdx.x % 4 * 4) {
#pragma unroll
    for (int i = 0; i < 2; i++) from_[i] = p.weight + size_t(min(column + 8 * i, p.columns - 1)) * p.terms + term_;
  }

  __device__ void fetch(int term, int end) {
#pragma unroll
    for (int i = 0; i < 4; i++) held_[i] = load(from_[i % 2] + term + i / 2 * 16, term + i / 2 * 16 + term_ < end);
    // Weights come from memory, which can take longer than a step.
    const float* row = threadIdx.x % 2 ? from_[1] : from_[0];
    asm volatile("prefetch.global.L2 [%0];" ::"l"(row - term_ + min(term + 3 * kProductStep, end - 1)));
  }

  __device__ void split_into(Quad (&high)[4], Quad (&low)[4]) const {
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const Terms terms = split(held_[i % 4].at[i / 4]);
      high[i / 4].at[i % 4] = terms.high;
      low[i / 4].at[i % 4] = terms.low;
      asm volatile("" : "+f"(high[i / 4].at[i % 4]), "+f"(low[i / 4].at[i % 4]));  // before the turn, not during it
    }
  }

 private:
  const float* from_[2];
  const int term_;
  Quad held_[4];
};

}  // namespace

extern "C" __global__ __launch_bounds__(kSplitThreads, 1) void split_product(const Product p) {
  extern __shared__ char shared[];
  const uint32_t stages = (__cvta_generic_to_shared(shared) + kSwizzleBytes - 1) / kSwizzleBytes * kSwizzleBytes;
  const int group = __shfl_sync(~0U, threadIdx.x / 128, 0), first_row = blockIdx.x * kSplitTile;
  const int column = blockIdx.y * kSplitTile + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4;
  const int begin = blockIdx.z * p.span, end = min(begin + p.span, p.terms);

  InputShare first(p, first_row, stages), input = first;
  WeightShare weight(p, column);
  first.fetch(begin, end);
  weight.fetch(begin, end);
  input.fetch(begin + kProductStep, end);
  first.store(0);
  if (group == 1) give_turn(0);

  float totals[kSums] = {}, sums[kSums] = {};
#pragma unroll 1
  for (int step = 0, term = begin; term < end; step++, term += kProductStep) {
    Quad high[4], low[4];
    weight.split_into(high, low);
    input.store(step + 1);
    weight.fetch(term + kProductStep, end);
    input.fetch(term + 2 * kProductStep, end);

    const uint32_t stage = stages + step % kSplitStages * kStageBytes;
    await_turn(group);
    asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
    multiply<false>(sums, low[0], stage);
#pragma unroll
    for (int i = 1; i < 4; i++) multiply<true>(sums, low[i], stage + 32 * i);
#pragma unroll
    for (int i = 0; i < 4; i++) multiply<true>(sums, high[i], stage + kLowOffset + 32 * i);
#pragma unroll
    for (int i = 0; i < 4; i++) multiply<true>(sums, high[i], stage + 32 * i);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    give_turn(1 - group);
    asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
#pragma unroll
    for (int i = 0; i < kSums; i++) totals[i] += sums[i];
  }
  if (group == 0) await_turn(0);

  const int row = first_row + threadIdx.x % 4 * 2;
  float* const out = p.parts > 1 ? p.partial + size_t{blockIdx.z} * p.rows * p.columns : p.result;
#pragma unroll
  for (int half = 0; half < 2; half++) {
    const int at = column + 8 * half;
    if (at >= p.columns) break;
    const float bias = p.bias && p.parts == 1 ? p.bias[at] : 0;
    float* const to = out + size_t(row) * p.columns + at;
#pragma unroll
    for (int i = 0; i < kSums / 2; i++) {
      const int down = i / 2 * 8 + i % 2;
      if (row + down < p.rows) to[size_t(down) * p.columns] = totals[i / 2 * 4 + half * 2 + i % 2] + bias;
    }
  }
}

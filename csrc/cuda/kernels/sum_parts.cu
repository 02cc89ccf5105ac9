// Adds up the parts of a product in order, with its bias. See Note [Products].
#include "product.h"

using namespace torchmem;

extern "C" __global__ __launch_bounds__(kSumThreads) void sum_parts(const Product p) {
  const int count = p.rows * p.columns, first = blockIdx.x * kSumThreads * kSumsPerThread + threadIdx.x;
  float sums[kSumsPerThread], last[kSumsPerThread];
#pragma unroll
  for (int i = 0; i < kSumsPerThread; i++) {
    const float bias = p.bias ? __ldg(p.bias + (first + i * kSumThreads) % p.columns) : 0;
    sums[i] = p.bias_first ? bias : 0, last[i] = p.bias_first ? 0 : bias;
  }
#pragma unroll 2
  for (int part = 0; part < p.parts; part++) {
#pragma unroll
    for (int i = 0; i < kSumsPerThread; i++) {
      sums[i] += __ldg(p.partial + part * count + min(first + i * kSumThreads, count - 1));
    }
  }
#pragma unroll
  for (int i = 0; i < kSumsPerThread; i++) {
    if (first + i * kSumThreads < count) p.result[first + i * kSumThreads] = sums[i] + last[i];
  }
}

// Restores folded pages in place. See Note [Folding] in internal/fold.
#include "unfold.h"

using namespace torchmem;

namespace {

constexpr unsigned kBlockWords = kFoldedBlockBytes / 4, kPageWords = kFoldedBlocks * kBlockWords;
constexpr unsigned kPlanes = 32, kKeptPlanes = 27, kPlaneWords = kBlockWords / kPlanes;
constexpr unsigned kPieceWords = 128, kRows = kFoldedRows / kFoldedBlocks,
                   kLayersInPlane = kUnfoldThreads / kPieceWords;
constexpr unsigned kTailPlanes = 3, kTailWords = kTailPlanes * kUnfoldThreads, kCountAt = kPlanes * kLayersInPlane / 4;
constexpr unsigned kNarrowBits = 27, kSpareBits = 32 - kNarrowBits, kMantissaBits = 23;

__device__ unsigned widen(unsigned narrow, unsigned base) {
  constexpr unsigned kSign = kNarrowBits - 1;
  return ((narrow & ((1 << kSign) - 1)) + (base << kMantissaBits)) & 0x7fffffff | narrow >> kSign << 31;
}

}  // namespace

// The block at x and y in the grid restores row x of page y. A thread has one column. Counts and offsets are clamped,
// so that it stays within its page whatever that holds.
extern "C" __global__ __launch_bounds__(kUnfoldThreads) void unfold(unsigned* pages) {
  __shared__ unsigned tail[kTailWords];
  unsigned* const page = pages + size_t{blockIdx.y} * kPageWords;
  const unsigned layer = threadIdx.x / kPieceWords;
  unsigned* const column = page + blockIdx.x / kRows * kBlockWords +
                           (layer * kRows + blockIdx.x % kRows) * kPieceWords + threadIdx.x % kPieceWords;

  // The tail is about to be overwritten.
#pragma unroll
  for (unsigned i = 0; i < kTailPlanes; i++) {
    tail[i * kUnfoldThreads + threadIdx.x] = column[(kKeptPlanes + i) * kPlaneWords];
  }
  unsigned next = column[0];
  __syncthreads();

  const auto restore = [&](unsigned plane, unsigned narrow) {
    const unsigned base = reinterpret_cast<const unsigned char*>(tail)[plane * kLayersInPlane + layer];
    column[plane * kPlaneWords] = widen(narrow, base);
  };
  unsigned stream = 0, bits = 0, carried = kKeptPlanes;
#pragma unroll 1
  for (unsigned plane = 0; plane < kKeptPlanes; plane++) {
    const unsigned word = next;
    next = column[(plane + 1) * kPlaneWords];
    restore(plane, word);
    stream |= word >> kNarrowBits << bits;
    if ((bits += kSpareBits) < kNarrowBits) continue;
    restore(carried++, stream);
    stream >>= kNarrowBits;
    bits -= kNarrowBits;
  }
  __syncthreads();

  const unsigned patches = min(tail[kCountAt], kTailWords - kCountAt - 1);
  for (unsigned i = threadIdx.x; i < patches; i += kUnfoldThreads) {
    const unsigned patch = tail[kCountAt + 1 + i];
    atomicXor(page + patch / 4 % kPageWords, patch & 0xff << kMantissaBits);
  }
}

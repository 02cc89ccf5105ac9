// What the kernels of a linear layer are given. See Note [Products].
#pragma once

namespace torchmem {

// A block computes a tile of the result, a step of terms at a time. The grid's x is the tile of rows, y the tile of
// columns, and z the part of the sum.
constexpr int kProductStep = 32;

constexpr int kSplitTile = 128, kSplitThreads = 256;
constexpr int kSplitStages = 4, kStageBytes = 2 * kSplitTile * kProductStep * 4, kSwizzleBytes = 1024;
constexpr int kSplitSharedBytes = kSplitStages * kStageBytes + kSwizzleBytes;

constexpr int kOrderedRows = 64, kOrderedColumns = 32, kOrderedThreads = 128;

constexpr int kSumThreads = 256, kSumsPerThread = 4;

// All matrices are dense. Each row of input and weight starts at a multiple of 16 bytes.
struct Product {
  const float *input, *weight, *bias;  // bias may be NULL
  float* result;
  float* partial;  // a result for each part, if there are several
  int rows, columns, terms;
  int parts, span;  // each part of the sum has `span` terms, a multiple of 4
  bool bias_first;  // the bias is added to the first part, and not to the sum of all
};

}  // namespace torchmem

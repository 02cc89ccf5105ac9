// The sizes of a folded page. See Note [Folding] in internal/fold.
#pragma once

namespace torchmem {

constexpr unsigned kFoldedBlockBytes = 256 << 10, kFoldedBlocks = 8, kFoldedRows = 32, kUnfoldThreads = 512;

}  // namespace torchmem

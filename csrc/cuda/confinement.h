// cuBLAS spreads a small product over every multiprocessor, in tiles too small to be efficient. Told of fewer, it picks
// larger tiles, and calls that run together all end sooner.
#pragma once

#include <cstdint>
#include <optional>

namespace torchmem {

// While it lives, this thread's products are planned for a part of the multiprocessors. cuBLASLt's setting is one for
// the process, so it is only for a capture, during which libtorch runs no other call.
class Confinement {
 public:
  Confinement(int device, int sharers);
  Confinement(const Confinement&) = delete;
  ~Confinement();

 private:
  void* handle_ = nullptr;
  std::optional<int32_t> before_;
};

}  // namespace torchmem

// Turns exceptions into tm_error at the edge of the shim.
#pragma once

#include <c10/util/StringUtil.h>

#include <stdexcept>

#include "torchmem.h"

// Marks the definition of a function that torchmem.h declares.
#define TM_EXPORT extern "C" __attribute__((visibility("default")))

namespace torchmem {

struct Error : std::runtime_error {
  template <class... Words>
  explicit Error(int kind, const Words&... words) : std::runtime_error(c10::str(words...)), kind(kind) {}
  int kind;
};

// Describes the exception in flight. Call it inside a catch block.
Error current_error();
tm_error* to_c(const Error& error) noexcept;

template <class Body>
tm_error* guard(Body&& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return to_c(current_error());
  }
}

}  // namespace torchmem

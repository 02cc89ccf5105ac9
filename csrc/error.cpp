#include "error.h"

#include <c10/util/Exception.h>

#include <cstdlib>
#include <cstring>

namespace torchmem {

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const c10::OutOfMemoryError& error) {
    return Error(TM_OUT_OF_MEMORY, error.what_without_backtrace());
  } catch (const c10::Error& error) {
    return Error(TM_FAILED, error.what_without_backtrace());
  } catch (const std::bad_alloc&) {
    return Error(TM_OUT_OF_MEMORY, "the system refused host memory");
  } catch (const std::exception& error) {
    return Error(TM_FAILED, error.what());
  } catch (...) {
    return Error(TM_FAILED, "libtorch threw an unknown exception");
  }
}

tm_error* to_c(const Error& error) noexcept {
  const size_t length = std::strlen(error.what()) + 1;
  auto* out = static_cast<tm_error*>(std::malloc(sizeof(tm_error) + length));
  if (out == nullptr) std::abort();  // returning NULL would report success
  out->kind = error.kind;
  out->message = static_cast<char*>(std::memcpy(out + 1, error.what(), length));
  return out;
}

}  // namespace torchmem

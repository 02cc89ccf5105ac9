// Note [Deferred records]
// libtorch reads each storage into a buffer of its own, so a load would cost the model's size again, on one thread, and
// with no CRC check. It reads an uncompressed record with a single call, straight into the buffer that it has just
// allocated. Skipping that call leaves the pages untouched and tells us which record the storage stands for. Go defers
// only records whose bytes the load cannot look at.
#include <caffe2/serialize/read_adapter_interface.h>
#include <torch/csrc/jit/serialization/import.h>
#include <unistd.h>

#include "cpu_allocator.h"
#include "script.h"

namespace torchmem {
namespace {

class FileReader final : public caffe2::serialize::ReadAdapterInterface {
 public:
  FileReader(int fd, size_t size, std::span<const tm_record> deferred, std::unordered_map<const void*, int64_t>& unread)
      : fd_(fd), size_(size), deferred_(deferred), unread_(unread) {}

  size_t size() const override { return size_; }

  size_t read(uint64_t position, void* buffer, size_t count, const char* /*what*/) const override {
    const auto record = std::ranges::lower_bound(deferred_, static_cast<int64_t>(position), {}, &tm_record::offset);
    if (buffer == cpu_latest && record != deferred_.end() && std::cmp_equal(record->offset, position) &&
        std::cmp_equal(record->size, count)) {
      unread_[buffer] = record - deferred_.begin();
      return count;
    }
    size_t done = 0;
    while (done < count) {
      const ssize_t got = pread(fd_, static_cast<char*>(buffer) + done, count - done, position + done);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) break;
      done += got;
    }
    return done;
  }

 private:
  const int fd_;
  const size_t size_;
  const std::span<const tm_record> deferred_;
  std::unordered_map<const void*, int64_t>& unread_;
};

}  // namespace

jit::Module read_module(int fd, size_t size, std::span<const tm_record> deferred,
                        std::unordered_map<const void*, int64_t>& unread) {
  jit::Module module = jit::load(std::make_shared<FileReader>(fd, size, deferred, unread), at::Device(at::kCPU));
  for (jit::Module part : module.modules()) {
    if (part.type()->hasAttribute("training")) part.setattr("training", false);  // a frozen module has none
  }
  return module;
}

}  // namespace torchmem

// Note [CPU memory]
// malloc keeps freed blocks of up to 32 MiB in per-thread arenas, where nothing can count or return them. So large
// tensors get a mapping each, and freed mappings wait in a cache of our own, like CUDA's: "reserved" then means the
// same on both devices, and emptying the cache really shrinks the process.
//
// AddressSanitizer knows nothing of these mappings, so we tell it: all of a block is poisoned but a live tensor's
// bytes.
#include "cpu_allocator.h"

#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "backend.h"

#ifdef TORCHMEM_ASAN
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

namespace torchmem {
namespace {

constexpr size_t kMappedFrom = 128 << 10;  // below this, a system call costs more than the pages are worth
constexpr size_t kHugeFrom = 4 << 20;      // from here on, a block holds at least one whole huge page
constexpr int64_t kCacheFloor = 64 << 20;  // a cache this small is never worth flushing unasked

// Precedes each tensor's data, which libtorch wants aligned to 64 bytes.
struct alignas(64) Header {
  size_t requested, size;
  bool counted;
  Header *previous = this, *next = this;  // the ring of live, counted blocks
};

// The neighbours in the ring are poisoned.
[[gnu::no_sanitize_address]] void join_blocks(Header* previous, Header* next) {
  previous->next = next;
  next->previous = previous;
}

// Blocks and segments go by the address of their data.
uint64_t address_of(const void* block) { return reinterpret_cast<uint64_t>(block) + sizeof(Header); }

// Eight sizes to each doubling let similar shapes share blocks, and waste under an eighth.
size_t block_size(size_t requested) {
  const size_t size = requested + sizeof(Header);
  const size_t step = size < kMappedFrom ? sizeof(Header) : std::bit_floor(size) / 8;
  return (size + step - 1) / step * step;
}

void* system_allocate(size_t size) {
  if (size < kMappedFrom) return std::aligned_alloc(alignof(Header), size);
  void* block = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block == MAP_FAILED) return nullptr;
  if (size >= kHugeFrom && !cpu_uncounted) madvise(block, size, MADV_HUGEPAGE);
  return block;
}

void system_free(void* block, size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(block, size);  // or the poison would outlive the mapping
  if (size < kMappedFrom) {
    std::free(block);
  } else {
    munmap(block, size);
  }
}

class Cpu final : public Backend, public c10::Allocator {
 public:
  static Cpu& get() {
    static auto* cpu = new Cpu;  // never destroyed: tensors may outlive static destructors
    return *cpu;
  }

  c10::DataPtr allocate(size_t requested) override {
    if (requested == 0) return {nullptr, nullptr, &free_data, at::kCPU};
    const size_t size = block_size(std::min<size_t>(requested, INT64_MAX / 2));
    void* block = cpu_uncounted ? system_allocate(size) : take(requested, size);
    if (block == nullptr) refuse("the system refused ", requested, " bytes of host memory");
    ASAN_UNPOISON_MEMORY_REGION(block, sizeof(Header) + requested);
    Header* data = (cpu_uncounted ? new (block) Header{requested, size, false} : static_cast<Header*>(block)) + 1;
    ASAN_POISON_MEMORY_REGION(block, sizeof(Header));
    ASAN_POISON_MEMORY_REGION(reinterpret_cast<char*>(data) + requested, size - sizeof(Header) - requested);
    cpu_latest = data;
    return {data, data, &free_data, at::kCPU};
  }
  [[gnu::no_sanitize_address]] void count(void* data) {
    Header* header = static_cast<Header*>(data) - 1;
    if (!header->counted) take(header->requested, header->size, header);
  }
  c10::DeleterFnPtr raw_deleter() const override { return &free_data; }
  void copy_data(void* to, const void* from, size_t size) const override { default_copy_data(to, from, size); }

  tm_device_info info() override { return {"CPU", {}, 0}; }
  tm_stats stats() override {
    std::lock_guard lock(mutex_);
    return stats_;
  }
  [[gnu::no_sanitize_address]] std::vector<Segment> segments() override {
    std::vector<Segment> all;
    const auto add = [&](const void* block, int64_t size, int64_t requested) {
      const bool small = std::cmp_less(size, kMappedFrom);
      all.push_back({address_of(block), 0, 0, size, small, false, {{size, requested, requested > 0}}});
    };
    std::lock_guard lock(mutex_);
    for (const Header* live = live_.next; live != &live_; live = live->next) add(live, live->size, live->requested);
    for (const auto& [size, block] : cache_) add(block, size, 0);
    return all;
  }
  void reset_peak() override {
    std::lock_guard lock(mutex_);
    stats_.peak_allocated = stats_.allocated;
    stats_.peak_reserved = stats_.reserved;
  }
  void reset_accumulated() override {
    std::lock_guard lock(mutex_);
    stats_.allocations = stats_.system_allocations = stats_.system_frees = stats_.out_of_memory = 0;
  }
  void set_cap(int64_t bytes) override {
    std::lock_guard lock(mutex_);
    cap_ = bytes < 0 ? INT64_MAX : bytes;
  }
  void empty_cache() override {
    {
      std::lock_guard lock(mutex_);
      flush();
    }
    malloc_trim(0);
  }
  void release_workspaces() override {
    if (void* release = dlsym(RTLD_DEFAULT, "MKL_Free_Buffers")) reinterpret_cast<void (*)()>(release)();
  }
  std::unique_ptr<tm_lane> open_lane(std::span<char>) override { return std::make_unique<tm_lane>(at::kCPU); }

 private:
  template <class... Words>
  [[noreturn]] static void refuse(const Words&... words) {
    refusals++;
    C10_THROW_ERROR(OutOfMemoryError, c10::str(words...));
  }

  void publish(int16_t kind, const void* block, int64_t requested, int64_t bytes, tm_event event = {}) {
    if (!recorder.tracing()) return;
    event.kind = kind;
    event.address = block ? address_of(block) : 0;
    event.requested = requested;
    event.bytes = bytes;
    recorder.publish(event);
  }

  // Counts a block from the cache or the system, or else the one that is given.
  Header* take(int64_t requested, int64_t size, void* given = nullptr) {
    const tm_event request = recorder.tracing() ? recorder.request(requested) : tm_event{};
    std::lock_guard lock(mutex_);
    void* block = nullptr;
    if (auto found = cache_.find(size); !given && found != cache_.end()) {
      block = cache_.extract(found).mapped();
      cached_ -= size;
    } else {
      // Changing shapes would otherwise leave blocks of every size behind.
      if (size > cap_ - stats_.reserved || cached_ > std::max(kCacheFloor, 2 * stats_.peak_allocated)) flush();
      if (size > cap_ - stats_.reserved) {
        stats_.out_of_memory++;
        publish(TM_REFUSAL, nullptr, requested, 0, request);
        refuse("tried to allocate ", requested, " bytes on the CPU, with ", stats_.reserved, " in use and a cap of ",
               cap_);
      }
      if ((block = given ? given : system_allocate(size)) == nullptr) {
        publish(TM_REFUSAL, nullptr, requested, 0, request);
        return nullptr;
      }
      publish(TM_SEGMENT_ALLOC, block, size, size);
      stats_.system_allocations++;
      stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved += size);
    }
    stats_.allocations++;
    stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated += requested);
    meter.add(size);
    publish(TM_ALLOC, block, requested, requested, request);
    ASAN_UNPOISON_MEMORY_REGION(block, sizeof(Header));
    auto* header = new (block) Header{static_cast<size_t>(requested), static_cast<size_t>(size), true};
    join_blocks(header, live_.next);
    join_blocks(&live_, header);
    return header;
  }

  static void free_data(void* data) {
    if (data == nullptr) return;
    Header* header = static_cast<Header*>(data) - 1;
    ASAN_UNPOISON_MEMORY_REGION(header, sizeof(Header));
    if (!header->counted) return system_free(header, header->size);
    meter.add(-static_cast<int64_t>(header->size));
    Cpu& cpu = get();
    std::lock_guard lock(cpu.mutex_);
    if (cpu.recorder.watching) cpu.recorder.note(cpu.stats_.allocated, cpu.stats_.reserved);
    cpu.publish(TM_FREE, header, header->requested, header->requested);
    join_blocks(header->previous, header->next);
    cpu.stats_.allocated -= header->requested;
    if (header->size < kMappedFrom) return cpu.give_back(header, header->size);
    cpu.cache_.emplace(header->size, header);
    cpu.cached_ += header->size;
    ASAN_POISON_MEMORY_REGION(header, header->size);
  }

  void give_back(void* block, size_t size) {
    publish(TM_SEGMENT_FREE, block, size, size);
    system_free(block, size);
    stats_.reserved -= size;
    stats_.system_frees++;
  }

  void flush() {
    if (recorder.watching) recorder.note(stats_.allocated, stats_.reserved);
    for (auto [size, block] : cache_) give_back(block, size);
    cache_.clear();
    cached_ = 0;
  }

  std::mutex mutex_;
  Header live_{0, 0, false};
  std::unordered_multimap<size_t, void*> cache_;
  int64_t cached_ = 0, cap_ = INT64_MAX;
  tm_stats stats_{};
};

}  // namespace

Backend& cpu_backend() { return Cpu::get(); }

void count_cpu_block(void* data) {
  if (data != nullptr) Cpu::get().count(data);
}

void install_cpu_allocator() { c10::SetCPUAllocator(&Cpu::get(), /*priority=*/1); }

}  // namespace torchmem

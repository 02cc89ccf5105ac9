// Note [Block sizes]
// The caching allocator's events give the bytes requested, but it counts whole blocks, which it may hand out unsplit.
// So a block's size is read from the running totals in its statistics, which its recursive lock allows inside an event.
// A free is counted before its event. An allocation is counted after, so it is published at the next event or reading.
#pragma once

#include <optional>

#include "gpu.h"

namespace torchmem {

// Passes one GPU's allocator events on to its recorder.
class Observer {
 public:
  Observer(int device, Recorder& recorder) : device_(device), recorder_(recorder) {}

  template <class Event>
  void observe(const Event& entry) {
    // Reserved bytes can fall without a free, so their peak is noted as soon as a new segment has been counted.
    if (recorder_.watching && kind_of(entry) == TM_SEGMENT_ALLOC) grew_ = true;
    if (entry.action_ == Event::ALLOC && std::exchange(grew_, false)) {
      recorder_.note(0, caching::getDeviceStats(device_).reserved_bytes[0].current);
    }
    const bool tracing = recorder_.tracing();
    if (!tracing && !(recorder_.watching && entry.action_ == Event::FREE_REQUESTED)) return;
    const int16_t kind = kind_of(entry);
    if (kind < 0) return;
    tm_event event{};
    if (kind == TM_ALLOC || kind == TM_REFUSAL) {
      event = recorder_.request(entry.size_);
      if (recorder_.wants_sites()) event.purpose = library_purpose(event.purpose);
    }
    event.kind = kind;
    event.address = kind == TM_REFUSAL ? 0 : entry.addr_;
    event.requested = entry.size_;
    event.stream = reinterpret_cast<uint64_t>(entry.stream_);
    event.pool = pool_number(entry.mempool_);
    if (tracing) event.unix_nanoseconds = unix_nanoseconds();
    record(event, tracing);
  }

  // Reads the statistics, and publishes the allocation that was waiting for them.
  auto settle() {
    const int64_t seen = events_;
    auto stats = caching::getDeviceStats(device_);
    std::lock_guard lock(mutex_);
    if (seen == events_) catch_up(stats.allocated_bytes[0].allocated, stats.allocated_bytes[0].freed);
    return stats;
  }

 private:
  template <class Event>
  static int16_t kind_of(const Event& entry) {
    const auto action = entry.action_;
    if (action == Event::ALLOC) return TM_ALLOC;
    if (action == Event::FREE_REQUESTED) return TM_FREE;
    if (action == Event::SEGMENT_ALLOC || action == Event::SEGMENT_MAP) return TM_SEGMENT_ALLOC;
    if (action == Event::SEGMENT_FREE || action == Event::SEGMENT_UNMAP) return TM_SEGMENT_FREE;
    return action == Event::OOM ? TM_REFUSAL : -1;
  }

  // The totals are of no use if another thread has just reset them. The least that the block can be must do then.
  static int64_t block_bytes(int64_t counted, int64_t requested) {
    constexpr int64_t kLeastBlock = 512;
    return std::max(counted, (requested + kLeastBlock - 1) / kLeastBlock * kLeastBlock);
  }

  void record(tm_event& event, bool tracing) {
    const auto stats = caching::getDeviceStats(device_);
    const auto& bytes = stats.allocated_bytes[0];
    std::lock_guard lock(mutex_);
    events_++;
    if (event.kind == TM_FREE) {
      event.bytes = block_bytes(bytes.freed - freed_, event.requested);
      recorder_.note(bytes.current + event.bytes, stats.reserved_bytes[0].current);
    } else if (event.kind != TM_REFUSAL) {
      event.bytes = event.requested;
    }
    catch_up(bytes.allocated, bytes.freed);
    if (event.kind == TM_ALLOC) {
      waiting_ = event;
    } else if (tracing) {
      recorder_.publish(event);
    }
  }

  void catch_up(int64_t allocated, int64_t freed) {
    if (waiting_) {
      waiting_->bytes = block_bytes(allocated - allocated_, waiting_->requested);
      recorder_.publish(*std::exchange(waiting_, std::nullopt));
    }
    allocated_ = allocated;
    freed_ = freed;
  }

  const int device_;
  Recorder& recorder_;
  std::mutex mutex_;   // taken after the allocator's lock, never before it
  bool grew_ = false;  // guarded by the allocator's lock
  std::atomic<int64_t> events_ = 0;
  int64_t allocated_ = 0, freed_ = 0;
  std::optional<tm_event> waiting_;
};

}  // namespace torchmem

// Records what an allocator does, for traces and for peaks.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "torchmem.h"

namespace torchmem {

// What this thread's allocations are for.
inline thread_local int16_t purpose = TM_FOR_OPERATOR;

// The number of the site that this thread is running, or 0.
int32_t current_site();
// Whether this thread is running a node of autograd's, whose engine has threads of its own.
bool in_backward();

// An allocator calls a recorder under its own lock, so a recorder calls neither the allocator nor Go.
class Recorder {
 public:
  bool tracing() const { return tracers_.load(std::memory_order_relaxed) > 0; }
  bool wants_sites() const { return site_tracers_.load(std::memory_order_relaxed) > 0; }

  // Starts an allocation's event, with this thread's purpose and site.
  tm_event request(int64_t requested) const;
  void publish(tm_event event);
  // Takes the levels just before a free. Every peak is followed by one, or lasts until it is read.
  void note(int64_t allocated, int64_t reserved);

  // Announces a trace (`change` is 1) or its end (-1).
  void count(const tm_trace& trace, int change);

  std::atomic<bool> watching = false;
  std::atomic<int64_t> peak_allocated = 0, peak_reserved = 0;
  std::mutex mutex;  // guards `traces` and their buffers
  std::vector<tm_trace*> traces;

 private:
  std::atomic<int> tracers_ = 0, site_tracers_ = 0;
};

int64_t unix_nanoseconds();

}  // namespace torchmem

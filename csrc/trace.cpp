#include "trace.h"

#include <chrono>

#include "backend.h"
#include "values.h"

struct tm_trace {
  tm_trace(torchmem::Backend& backend, bool sites, size_t capacity)
      : backend(backend), sites(sites), capacity(capacity) {
    backend.recorder.count(*this, 1);
  }
  ~tm_trace() {
    backend.recorder.count(*this, -1);
    std::lock_guard lock(backend.recorder.mutex);
    std::erase(backend.recorder.traces, this);
  }

  torchmem::Backend& backend;
  const bool sites;
  const size_t capacity;
  std::vector<tm_event> events, drained;
  int64_t dropped = 0;
};

namespace torchmem {
namespace {

void raise_to(std::atomic<int64_t>& peak, int64_t level) {
  for (int64_t seen = peak; seen < level && !peak.compare_exchange_weak(seen, level);) {
  }
}

c10::IValue describe_segment(const Segment& segment) {
  c10::impl::GenericList blocks(c10::AnyType::get());
  for (const auto& block : segment.blocks) {
    blocks.push_back(c10::ivalue::Tuple::create(block.size, block.live ? block.requested : 0, block.live));
  }
  return c10::ivalue::Tuple::create({static_cast<int64_t>(segment.address), segment.size,
                                     static_cast<int64_t>(segment.stream), static_cast<int64_t>(segment.pool),
                                     segment.small, segment.expandable, blocks});
}

}  // namespace

int64_t unix_nanoseconds() { return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1); }

tm_event Recorder::request(int64_t requested) const {
  tm_event event{};
  event.kind = TM_ALLOC;
  event.requested = requested;
  event.purpose = in_backward() ? int16_t{TM_FOR_BACKWARD} : purpose;
  if (wants_sites()) event.site = current_site();
  return event;
}

void Recorder::publish(tm_event event) {
  if (event.unix_nanoseconds == 0) event.unix_nanoseconds = unix_nanoseconds();
  std::lock_guard lock(mutex);
  for (tm_trace* trace : traces) {
    if (trace->events.size() == trace->capacity) {
      trace->dropped++;
    } else if (tm_event& kept = trace->events.emplace_back(event); !trace->sites) {
      kept.site = 0;
    }
  }
}

void Recorder::note(int64_t allocated, int64_t reserved) {
  raise_to(peak_allocated, allocated);
  raise_to(peak_reserved, reserved);
}

void Recorder::count(const tm_trace& trace, int change) {
  tracers_ += change;
  if (trace.sites) site_tracers_ += change;
}

TM_EXPORT tm_error* tm_trace_start(int32_t device, int32_t sites, int64_t capacity, tm_trace** out) {
  return guard([&] {
    auto trace = std::make_unique<tm_trace>(backend(device), sites, capacity);
    trace->backend.stats();  // publishes what is waiting
    std::lock_guard lock(trace->backend.recorder.mutex);
    trace->backend.recorder.traces.push_back(trace.get());
    *out = trace.release();
  });
}

TM_EXPORT tm_error* tm_trace_drain(tm_trace* trace, const tm_event** events, int64_t* count, int64_t* dropped) {
  return guard([&] {
    trace->backend.stats();  // publishes what is waiting
    trace->drained.clear();
    std::lock_guard lock(trace->backend.recorder.mutex);
    std::swap(trace->events, trace->drained);
    *events = trace->drained.data();
    *count = std::ssize(trace->drained);
    *dropped = std::exchange(trace->dropped, 0);
  });
}

TM_EXPORT tm_error* tm_trace_free(tm_trace* trace) {
  return guard([&] { delete trace; });
}

TM_EXPORT tm_error* tm_peaks_take(int32_t device, int32_t watch, tm_stats* out) {
  return guard([&] {
    Backend& owner = backend(device);
    if (watch) owner.recorder.watching = true;
    *out = owner.stats();
    out->peak_allocated = std::max(out->allocated, owner.recorder.peak_allocated.exchange(0));
    out->peak_reserved = std::max(out->reserved, owner.recorder.peak_reserved.exchange(0));
    owner.recorder.watching = watch;
  });
}

TM_EXPORT tm_error* tm_segments(int32_t device, tm_result** out) {
  return guard([&] {
    c10::impl::GenericList rows(c10::AnyType::get());
    for (const Segment& segment : backend(device).segments()) rows.push_back(describe_segment(segment));
    tm_lane host(at::kCPU);
    *out = encode(host, rows, false).release();
  });
}

}  // namespace torchmem

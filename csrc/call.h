// One call of a method on a lane.
#pragma once

#include "backend.h"
#include "model.h"
#include "values.h"

namespace torchmem {

// Indices must lie in [low, size). See Note [Index checks].
struct IndexCheck {
  void judge(int64_t least, int64_t most) const;
  // Judges what the device has posted at `extremes`.
  void judge() const;

  int64_t low, size;
  at::ScalarType dtype;
  const void* extremes;
};

// Makes the graph wait, just before `reader`, for the first `end` bytes of the paged range.
void insert_await(jit::Node* reader, int64_t end);

// Sends linear layers to tm_lane::linear.
void divert_linear_layers(jit::Graph& graph);

// Rethrows the exception in flight under its true kind, once the lane is quiet.
[[noreturn]] void fail_call(tm_lane& lane, int64_t refusals_before);

}  // namespace torchmem

struct tm_call {
  // Queues the copies of the arguments.
  tm_call(tm_lane& lane, tm_model& model, int64_t method, const tm_values& arguments);

  // Queues the method and the copies of its results, without waiting for them.
  std::unique_ptr<tm_result> enqueue(const tm_options& options);
  void await(int64_t end);
  tm_usage usage() const { return {torchmem::meter.peak, torchmem::refusals != refusals_before, gathered_bytes}; }

  tm_lane& lane;
  tm_model& model;
  torchmem::Program& program;
  const int64_t refusals_before = torchmem::refusals;
  std::vector<c10::IValue> stack;
  tm_options options{};
  int64_t fences_passed = 0, gathered_bytes = 0;
  bool defer_checks = false;
  std::vector<torchmem::IndexCheck> checks;
};

namespace torchmem {

inline thread_local tm_call* running_call = nullptr;

}  // namespace torchmem

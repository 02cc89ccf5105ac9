// libtorch as its documentation uses it, for tests and benchmarks to compare with. None of our passes touch it.
#include <torch/csrc/jit/runtime/graph_executor.h>
#include <torch/csrc/jit/serialization/import.h>

#include <chrono>

#include "call.h"

struct tm_reference {
  torch::jit::Module module;
};

namespace torchmem {

TM_EXPORT tm_error* tm_reference_load(tm_lane* lane, const char* path, tm_reference** out) {
  return guard([&] {
    apply_settings(*lane);
    // Naming a GPU here would move 0-dim constants to it, and make traced models synchronise on every call.
    jit::Module module = jit::load(path, lane->device.is_cpu() ? std::optional(lane->device) : std::nullopt);
    module.to(lane->device);
    if (module.hasattr("training")) module.eval();
    *out = new tm_reference{std::move(module)};
  });
}

TM_EXPORT tm_error* tm_reference_move(tm_lane* lane, tm_reference* model, int32_t to_device) {
  return guard([&] { model->module.to(to_device ? lane->device : at::Device(at::kCPU)); });
}

TM_EXPORT tm_error* tm_reference_call(tm_lane* lane, tm_reference* model, const tm_values* arguments, int32_t optimise,
                                      int64_t* nanoseconds, tm_result** out) {
  return guard([&] {
    using Clock = std::chrono::steady_clock;
    apply_settings(*lane);
    const jit::GraphOptimizerEnabledGuard executor(optimise);
    const int64_t refusals_before = refusals;
    try {
      const auto& schema = model->module.get_method("forward").function().getSchema();
      auto start = Clock::now();
      auto inputs = decode_arguments(*lane, schema, {}, *arguments);
      inputs.erase(inputs.begin());
      if (lane->device.is_cpu()) start = Clock::now();  // a C++ caller would not have copied its inputs
      const c10::IValue output = model->module.forward(std::move(inputs));
      auto end = Clock::now();
      auto result = encode(*lane, output, false);
      if (lane->device.is_cuda()) end = Clock::now();
      *nanoseconds = std::chrono::nanoseconds(end - start).count();
      *out = result.release();
    } catch (...) {
      fail_call(*lane, refusals_before);
    }
  });
}

TM_EXPORT tm_error* tm_reference_free(tm_reference* model) {
  return guard([&] { delete model; });
}

}  // namespace torchmem

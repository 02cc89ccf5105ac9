#include "call.h"

#include <ATen/Parallel.h>
#include <dlfcn.h>
#include <torch/csrc/jit/runtime/custom_operator.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "cpu_allocator.h"

namespace torchmem {
namespace {

const jit::RegisterOperators await_operator({jit::Operator(
    "torchmem::await(int end) -> ()", [](jit::Stack& stack) { running_call->await(jit::pop(stack).toInt()); },
    c10::AliasAnalysisKind::CONSERVATIVE)});

void run_linear(jit::Stack& stack) {
  Linear layer;
  jit::pop(stack, layer.input, layer.weight, layer.bias);
  stack.emplace_back(running_call ? running_call->lane.linear(layer, running_call->options) : layer.by_libtorch());
}

const jit::RegisterOperators linear_operator(
    {jit::Operator("torchmem::linear(Tensor input, Tensor weight, Tensor? bias) -> Tensor", run_linear,
                   c10::AliasAnalysisKind::FROM_SCHEMA)});

// Gives this thread's operators a part of their threads. at::set_num_threads would do so for threads yet to start too,
// and drop oneDNN's plans.
class SharedThreads {
 public:
  explicit SharedThreads(int sharers) : all_(sharers > 1 && set_openmp ? at::get_num_threads() : 0) {
    if (all_ == 0) return;
    set_openmp(std::max(all_ / sharers, 1));
    if (set_mkl) mkl_before_ = set_mkl(std::max(all_ / sharers, 1));
  }
  ~SharedThreads() {
    if (all_ == 0) return;
    set_openmp(all_);
    if (set_mkl) set_mkl(mkl_before_);
  }

 private:
  static inline const auto set_openmp = reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
  static inline const auto set_mkl = reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "MKL_Set_Num_Threads_Local"));
  const int all_;
  int mkl_before_ = 0;
};

}  // namespace

void insert_await(jit::Node* reader, int64_t end) {
  jit::Graph& graph = *reader->owningGraph();
  jit::WithInsertPoint before(reader);
  jit::Value* bytes = graph.insertConstant(end);
  graph.insertNode(graph.create(c10::Symbol::fromQualString("torchmem::await"), {bytes}, /*num_outputs=*/0));
}

void divert_linear_layers(jit::Graph& graph) {
  std::vector<jit::Node*> layers;
  for_each_node(graph.block(), [&](jit::Node* node) {
    if (node->kind() == jit::aten::linear && node->inputs().size() == 3) layers.push_back(node);
  });
  for (jit::Node* layer : layers) {
    layer->replaceWithNewSymbol(c10::Symbol::fromQualString("torchmem::linear"));
    layer->destroy();
  }
}

void fail_call(tm_lane& lane, int64_t refusals_before) {
  Error error = current_error();
  lane.drain();  // kernels may still be reading weights that the caller is about to unmap
  const std::string_view text = error.what();
  const bool from_driver =
      text.find("CUDA error: out of memory") != text.npos || text.find("ALLOC_FAILED") != text.npos;
  if (error.kind == TM_FAILED && (from_driver || refusals != refusals_before)) error.kind = TM_OUT_OF_MEMORY;
  throw error;
}

TM_EXPORT tm_error* tm_call_begin(tm_lane* lane, tm_model* model, int64_t method, const tm_values* arguments,
                                  tm_call** out) {
  return guard([&] {
    const int64_t refusals_before = refusals;
    try {
      *out = new tm_call(*lane, *model, method, *arguments);
    } catch (...) {
      fail_call(*lane, refusals_before);
    }
  });
}

TM_EXPORT tm_error* tm_call_run(tm_call* owned, const tm_options* options, tm_usage* usage, tm_result** out) {
  return guard([&] {
    const std::unique_ptr<tm_call> call(owned);
    try {
      auto result = call->enqueue(*options);
      call->lane.drain();
      for (const IndexCheck& check : call->checks) check.judge();
      *usage = call->usage();
      *out = result.release();
    } catch (...) {
      *usage = call->usage();
      fail_call(call->lane, call->refusals_before);
    }
  });
}

}  // namespace torchmem

tm_call::tm_call(tm_lane& lane, tm_model& model, int64_t method, const tm_values& arguments)
    : lane(lane), model(model), program(*model.programs.at(method)) {
  using namespace torchmem;
  apply_settings(lane);
  meter = {};
  const Scoped<int16_t> uploading(purpose, TM_FOR_ARGUMENT);
  stack = decode_arguments(lane, program.schema, model.module._ivalue(), arguments);
}

void tm_call::await(int64_t end) {
  if (options.fence_count == 0) return;
  // The fences lie on one stream, so the last one needed stands for all before it.
  const int64_t needed = std::min((end - 1) / options.stride + 1, options.fence_count);
  if (needed > fences_passed) lane.await(options.fences[(fences_passed = needed) - 1]);
}

std::unique_ptr<tm_result> tm_call::enqueue(const tm_options& given) {
  using namespace torchmem;
  options = given;
  lane.staging_used = options.staged;
  const Scoped<tm_call*> running(running_call, this);
  const jit::GraphOptimizerEnabledGuard executor(options.optimise);
  const c10::AutoGradMode gradients(options.gradients);
  const SharedThreads threads(lane.device.is_cpu() ? options.sharers : 1);
  defer_checks = !options.optimise && program.replay_hazard.empty();
  if (!defer_checks) await(INT64_MAX);  // only code that can be replayed has waits of its own
  if (options.optimise) {
    program.optimised.run(stack);
  } else {
    jit::InterpreterState(model.bare_code(program, options.kernels)).run(stack);
  }
  return encode(lane, jit::pop(stack), options.keep);
}

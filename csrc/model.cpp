#include "model.h"

#include <ATen/Context.h>
#include <malloc.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include "call.h"
#include "cpu_allocator.h"
#include "values.h"

namespace torchmem {
namespace {

// libtorch's own CUDA alignment. Libraries choose kernels by alignment, so less could change the last bits.
constexpr size_t kWeightAlignment = 512;

std::vector<at::Tensor> sparse_weights(const tm_model& model) {
  std::vector<at::Tensor> found;
  const auto add = [&](const at::Tensor& tensor) {
    if (std::ranges::none_of(found, [&](const at::Tensor& t) { return t.is_same(tensor); })) found.push_back(tensor);
  };
  for_each_sparse(model.module._ivalue(), add);
  for_each_sparse(model.constants, add);
  return found;
}

// Compiles each method, forward first, and gives the storages that any of them may write.
std::unordered_set<StorageId> add_programs(tm_model& model) {
  const Assigned assigned = assigned_attributes(model.module);
  std::vector<jit::Method> methods = model.module.get_methods();
  std::erase_if(methods, [](const auto& m) { return m.name() == "__getstate__" || m.name() == "__setstate__"; });
  std::unordered_set<StorageId> written;
  for (const bool forward : {true, false}) {
    for (const jit::Method& method : methods) {
      if ((method.name() == "forward") != forward) continue;
      const auto graph = flatten(method, assigned);
      model.programs.emplace_back(new Program(method, graph))->replay_hazard = find_replay_hazard(*graph);
      const std::string writes = find_writes(Flow(*graph, model.module._ivalue()), written);
      if (model.state.empty()) model.state = writes;
      for_each_node(graph->block(), [&](jit::Node*) { model.graph_nodes++; });
      break_chains(*graph);
    }
  }
  const bool sparse = !sparse_weights(model).empty();
  for (auto& program : model.programs) {
    if (sparse) program->replay_hazard = "the model has sparse weights, which are not paged";
    if (!model.state.empty()) program->replay_hazard = "the model has state: " + model.state;
  }
  return written;
}

// Gives all weights: if `paged`, tables and then the rest, in order of first use; else in the file's order, which
// leaves the allocator's blocks as PyTorch's load does. `opaque` is set if some are out of our sight.
std::vector<Weight> collect_weights(const tm_model& model, bool paged, bool& opaque) {
  std::vector<at::Tensor> all;
  const auto add = [&](const at::Tensor& tensor) { all.push_back(tensor); };
  opaque |= !for_each_tensor(model.constants, add);
  opaque |= !for_each_tensor(model.module._ivalue(), add);
  std::unordered_set<const c10::TensorImpl*> movable;
  for (const at::Tensor& tensor : all) movable.insert(tensor.unsafeGetTensorImpl());

  WeightSet set;
  Tables tables;
  std::vector<std::vector<at::Tensor>> rnn_buffers;
  for (const auto& program : model.programs) {
    const Flow flow(*program->optimised.graph(), model.module._ivalue());
    flow.for_each_first_use([&](jit::Node*, const at::Tensor& tensor) {
      if (paged && movable.contains(tensor.unsafeGetTensorImpl())) set.add(tensor);
    });
    if (paged && model.state.empty()) tables.scan(flow);
    if (model.device.is_cuda()) std::ranges::move(flow.rnn_buffers(), std::back_inserter(rnn_buffers));
  }
  for (const at::Tensor& tensor : all) set.add(tensor);
  for (const auto& buffer : rnn_buffers) set.join(buffer);
  std::vector<Weight> weights = set.take();
  for (Weight& weight : weights) weight.table = tables.contains(weight.parts.front().source.unsafeGetStorageImpl());
  std::ranges::stable_partition(weights, &Weight::table);
  return weights;
}

tm_layout lay_out(tm_model& model, bool paged, std::unordered_map<const void*, int64_t> unread) {
  const Graphs graphs = all_graphs(model.module);
  Constants constants = retarget(graphs, model.device);
  model.constants = std::move(constants.on_device);
  for (const auto& graph : graphs) insert_index_checks(*graph, model.device);
  const auto written = add_programs(model);
  for (const auto& graph : graphs) break_chains(*graph);  // a call through an interface still runs these

  tm_layout layout{};
  bool opaque = !constants.transparent;
  std::unordered_set<StorageId> counted;
  for (Weight& weight : collect_weights(model, paged, opaque)) {
    const auto is_written = [&](const Part& part) { return written.contains(part.source.unsafeGetStorageImpl()); };
    const bool loose = !paged || weight.size == 0 || std::ranges::any_of(weight.parts, is_written);
    weight.offset = layout.range_bytes;
    if (!loose) layout.range_bytes += (weight.size + kWeightAlignment - 1) / kWeightAlignment * kWeightAlignment;
    if (weight.table) layout.table_bytes = layout.range_bytes;
    for (const Part& part : weight.parts) {
      auto record = unread.extract(part.source.data());
      model.parts.push_back({static_cast<int64_t>(part.size),
                             loose ? -1 : static_cast<int64_t>(weight.offset + part.at), record ? record.mapped() : -1,
                             part.source.mutable_data()});
      counted.insert(part.source.unsafeGetStorageImpl());
    }
    layout.weights_bytes += weight.size;
    if (!loose) {
      model.paged.push_back(std::move(weight));
    } else if (paged || model.device.is_cuda()) {
      model.parked.push_back(std::move(weight));
    }
  }
  for (const at::Tensor& scalar : constants.on_host) {
    if (counted.insert(storage_id(scalar)).second) layout.weights_bytes += scalar.storage().nbytes();
  }
  TORCH_CHECK(unread.empty(), "the archive holds weights that are no part of the model");
  layout.parts = model.parts.data();
  layout.part_count = std::ssize(model.parts);
  layout.opaque = model.opaque = opaque;
  return layout;
}

// Calls may have replaced attributes, so the loose weights are looked for afresh.
std::vector<Weight> loose_on_device(const tm_model& model) {
  std::unordered_set<StorageId> paged;
  for (const Weight& weight : model.paged) paged.insert(weight.storage.unsafeGetStorageImpl());
  WeightSet set;
  const auto add = [&](const at::Tensor& tensor) {
    if (tensor.is_cuda() && !paged.contains(storage_id(tensor))) set.add(tensor);
  };
  for_each_tensor(model.module._ivalue(), add);
  for_each_tensor(model.constants, add);
  return set.take();
}

c10::IValue describe_program(const Program& program) {
  c10::impl::GenericList parameters(c10::AnyType::get());
  for (const c10::Argument& argument : std::span(program.schema.arguments()).subspan(1)) {
    parameters.push_back(c10::ivalue::Tuple::create({argument.name(), argument.type()->annotation_str(),
                                                     argument.default_value().has_value(), argument.kwarg_only()}));
  }
  return c10::ivalue::Tuple::create({program.schema.name(), program.schema.returns().at(0).type()->annotation_str(),
                                     program.replay_hazard, parameters});
}

}  // namespace

TM_EXPORT tm_error* tm_model_load(int32_t fd, int64_t size, int32_t device, int32_t paged, const tm_record* deferred,
                                  int64_t count, tm_model** out, tm_layout* layout) {
  return guard([&] {
    const at::NoGradGuard no_gradients;
    const Scoped uncounted(cpu_uncounted, paged || device >= 0);
    const Scoped<int16_t> loading(purpose, TM_FOR_WEIGHTS);
    std::unordered_map<const void*, int64_t> unread;
    auto [module, finished] = read_module(fd, size, {deferred, static_cast<size_t>(count)}, unread);
    auto model = std::make_unique<tm_model>(std::move(module), torch_device(device));
    *layout = lay_out(*model, paged, std::move(unread));
    finished.get();
    *out = model.release();
  });
}

TM_EXPORT tm_error* tm_model_describe(tm_model* model, tm_result** out) {
  return guard([&] {
    c10::impl::GenericList methods(c10::AnyType::get());
    for (const auto& program : model->programs) methods.push_back(describe_program(*program));
    tm_lane host(at::kCPU);
    *out = encode(host, c10::ivalue::Tuple::create({model->state, model->graph_nodes, methods}), false).release();
  });
}

TM_EXPORT tm_error* tm_model_bind(tm_model* model, uint64_t base, uint64_t table_base) {
  return guard([&] {
    const at::NoGradGuard no_gradients;
    for (Weight& weight : model->paged) {
      at::DataPtr data(reinterpret_cast<void*>((weight.table ? table_base : base) + weight.offset), model->device);
      if (weight.storage) {
        weight.storage.set_data_ptr_noswap(std::move(data));
      } else {
        weight.adopt(c10::Storage(c10::Storage::use_byte_size_t(), weight.size, std::move(data)));
      }
    }
  });
}

TM_EXPORT tm_error* tm_model_move(tm_model* model, int32_t to_device, int64_t* bytes) {
  return guard([&] {
    const at::NoGradGuard no_gradients;
    const Scoped uncounted(cpu_uncounted, true);
    const Scoped<int16_t> loading(purpose, TM_FOR_WEIGHTS);
    *bytes = 0;
    if (model->device.is_cuda()) {
      for (const auto& tensor : sparse_weights(*model))
        *bytes += move_sparse(tensor, to_device ? model->device : at::kCPU);
    }
    // Each step leaves `parked` true, so a move that runs out of memory can be tried again or undone.
    if (to_device) {
      std::ranges::reverse(model->parked);
      for (; !model->parked.empty(); model->parked.pop_back()) {
        Weight& weight = model->parked.back();
        if (model->device.is_cuda()) {
          weight.move_to(model->device);
        } else {
          count_cpu_block(weight.parts.front().source.mutable_data());
        }
        *bytes += weight.size;
      }
      return;
    }
    for (Weight& weight : loose_on_device(*model)) {
      weight.move_to(at::kCPU);
      weight.parts.front().source = std::exchange(weight.storage, {});
      model->parked.push_back(std::move(weight));
    }
    for (const Weight& weight : model->parked) *bytes += weight.size;
  });
}

TM_EXPORT tm_error* tm_model_free(tm_model* model) {
  return guard([&] {
    const bool packed = model->opaque && model->device.is_cpu();
    delete model;
    // Packed weights come from malloc, which would keep them in an arena that the next load may not use.
    if (packed) malloc_trim(0);
  });
}

}  // namespace torchmem

bool tm_model::is_table(const at::Tensor& tensor) const {
  for (const torchmem::Weight& weight : paged) {
    if (!weight.table) break;
    if (tensor.has_storage() && tensor.storage().is_alias_of(weight.storage)) return true;
  }
  return false;
}

const torch::jit::Code& tm_model::bare_code(torchmem::Program& program, bool kernels) {
  using namespace torchmem;
  Program::Bare& bare = program.bare[kernels];
  std::call_once(bare.compiled, [&] {
    auto graph = program.optimised.graph();  // jit::Code works on a copy of its own
    if ((device.is_cuda() || kernels) && program.replay_hazard.empty()) {
      graph = graph->copy();
      if (kernels) gather_epilogues(Flow(*graph, module._ivalue()), device.is_cuda() && at::globalContext().hasCuDNN());
      std::unordered_map<StorageId, int64_t> ends;
      for (const Weight& weight : paged) ends[weight.storage.unsafeGetStorageImpl()] = weight.offset + weight.size;
      int64_t awaited = 0;
      Flow(*graph, module._ivalue()).for_each_first_use([&](jit::Node* reader, const at::Tensor& tensor) {
        if (const int64_t end = ends[storage_id(tensor)]; end > awaited) insert_await(reader, awaited = end);
      });
      divert_linear_layers(*graph);
    }
    bare.code = jit::Code(graph, program.schema.name());
  });
  return bare.code;
}

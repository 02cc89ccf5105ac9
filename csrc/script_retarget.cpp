// Note [Baked devices]
// Tracing records `device=x.device` as a constant. Every CUDA constant becomes the target. A CPU constant is harder,
// because it may be a deliberate `.cpu()`. It is rewritten only if the code names no GPU at all, and only where it is
// passed as the tracer passes it: beside an explicit dtype or pin_memory. The one operator that needs a host tensor,
// packing sequences, gets a `.cpu()` of its own.
#include "script.h"

namespace torchmem {
namespace {

std::optional<at::Device> constant_device(const jit::Value* value) {
  if (value->type()->kind() != c10::TypeKind::DeviceObjType) return std::nullopt;
  const auto constant = jit::toIValue(value);
  return constant ? std::optional(constant->toDevice()) : std::nullopt;
}

bool written_by_tracer(const jit::Node* node) {
  const auto pin = constant_argument(node, "pin_memory"), dtype = constant_argument(node, "dtype");
  return (pin && !pin->isNone()) || (node->kind() == jit::aten::to && dtype && !dtype->isNone());
}

// `torch.tensor(c, device=d)` is traced as a copy of a constant. With the constant already on the GPU the call needs no
// host copy, which a graph could not capture, but it must still yield a new tensor.
void copy_on_device(jit::Node* to, std::unordered_set<const c10::TensorImpl*>& device_scalars) {
  const auto source = jit::toIValue(to->input(0));
  const auto copy = parameter(to, "copy");
  if (!source || !copy) return;
  jit::Graph& graph = *to->owningGraph();
  to->replaceInput(*copy, graph.insertConstant(true));
  if (source->toTensor().dim() > 0) return;
  const at::Tensor scalar = source->toTensor().clone();  // other users may want theirs on the host
  device_scalars.insert(scalar.unsafeGetTensorImpl());
  to->replaceInput(0, graph.insertConstant(scalar));
}

// A shape as a tensor is always made on the host. Code traced there goes on to mix it with tensors that we move.
void move_result(jit::Node* node, at::Device target) {
  const jit::WithInsertPoint after(node->next());
  jit::Value* moved = node->owningGraph()->insert(jit::aten::to, {node->output(), c10::IValue(target)});
  node->output()->replaceAllUsesAfterNodeWith(moved->node(), moved);
}

// Arithmetic takes a host scalar beside a GPU tensor. Once it has been given a shape, nothing does.
bool is_given_a_shape(const jit::Value* scalar) {
  static const std::set<std::string_view> shaping = {"expand",  "expand_as",    "broadcast_to", "repeat",
                                                     "tile",    "unsqueeze",    "view",         "reshape",
                                                     "flatten", "ListConstruct"};
  return std::ranges::any_of(scalar->uses(),
                             [](const jit::Use& use) { return shaping.contains(use.user->kind().toUnqualString()); });
}

}  // namespace

Constants retarget(const Graphs& graphs, at::Device target) {
  const auto for_each = [&](const auto& visit) {
    for (const auto& graph : graphs) for_each_node(graph->block(), visit);
  };
  bool names_gpu = false;
  for_each([&](jit::Node* node) {
    for (const jit::Value* input : node->inputs()) names_gpu |= constant_device(input).value_or(at::kCPU).is_cuda();
  });

  std::unordered_set<const c10::TensorImpl*> device_scalars;
  for_each([&](jit::Node* node) {
    jit::Graph& graph = *node->owningGraph();
    jit::WithInsertPoint before(node);
    for (size_t i = 0; i < node->inputs().size(); i++) {
      const auto device = constant_device(node->input(i));
      if (!device || !(device->is_cuda() || (device->is_cpu() && !names_gpu && written_by_tracer(node)))) continue;
      node->replaceInput(i, graph.insertConstant(target));
      if (target.is_cuda() && node->kind() == jit::aten::to) copy_on_device(node, device_scalars);
    }
    if (!names_gpu && node->kind() == c10::Symbol::aten("_shape_as_tensor")) move_result(node, target);
    if (target.is_cuda() && node->kind() == c10::Symbol::aten("_pack_padded_sequence")) {
      node->replaceInput(1, graph.insert(c10::Symbol::aten("cpu"), {node->input(1)}));
    }
  });

  // Traced shape arithmetic uses 0-dim constants. On a GPU, each use of one would synchronise.
  Constants constants;
  for_each([&](jit::Node* node) {
    if (node->kind() != jit::prim::Constant) return;
    const c10::IValue value = jit::toIValue(node->output()).value_or(c10::IValue());
    for_each_sparse(value, [&](const at::Tensor& tensor) { constants.on_device.push_back(tensor); });
    constants.transparent &= for_each_tensor(value, [&](const at::Tensor& tensor) {
      const bool moves = tensor.dim() > 0 || device_scalars.contains(tensor.unsafeGetTensorImpl()) ||
                         (tensor.is_floating_point() && is_given_a_shape(node->output()));
      (moves ? constants.on_device : constants.on_host).push_back(tensor);
    });
  });
  return constants;
}

}  // namespace torchmem

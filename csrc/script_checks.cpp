// Note [Index checks]
// On CUDA an index out of range is a device-side assert, which kills the context and every model in it. So indices pass
// through torchmem::checked first. Where the call may be captured, the check cannot wait for the GPU: it clamps the
// indices, so that the kernels stay in bounds, and posts their extremes for the host to judge when the call ends.
#include <ATen/ops/aminmax.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "call.h"
#include "script.h"

namespace torchmem {
namespace {

at::Tensor checked(const at::Tensor& index, int64_t size, bool wraps) {
  const auto dtype = index.scalar_type();
  if (index.numel() == 0 || (dtype != at::kLong && dtype != at::kInt)) return index;
  IndexCheck check{wraps ? -size : 0, size, dtype, nullptr};
  if (running_call && running_call->defer_checks && index.is_cuda() && size > 0) {
    if (const at::Tensor box = running_call->lane.mailbox(2, dtype, &check.extremes); box.defined()) {
      at::Tensor least = box[0], most = box[1];
      at::aminmax_out(least, most, index);
      running_call->checks.push_back(check);
      return index.clamp(check.low, size - 1);
    }
  }
  const auto [least, most] = at::aminmax(index);
  check.judge(least.item<int64_t>(), most.item<int64_t>());
  return index;
}

// Takes (indices, the indexed tensor or a class count, dim or None for a flat index, whether negatives wrap around).
void run_check(jit::Stack& stack) {
  const bool wraps = jit::pop(stack).toBool();
  const c10::IValue dim = jit::pop(stack), subject = jit::pop(stack);
  c10::IValue& indices = stack.back();
  if (subject.isInt()) {
    indices = checked(indices.toTensor(), subject.toInt() < 0 ? INT64_MAX : subject.toInt(), wraps);
    return;
  }
  const at::Tensor& self = subject.toTensor();
  if (indices.isTensor()) {
    const bool flat = dim.isNone() || self.dim() == 0;
    indices = checked(indices.toTensor(), flat ? self.numel() : self.size(dim.toInt()), wraps);
    return;
  }
  c10::impl::GenericList list = indices.toList().copy();
  for (int64_t i = 0, axis = 0; i < std::ssize(list) && axis < self.dim(); i++) {
    const c10::IValue item = list.get(i);
    const at::Tensor index = item.isTensor() ? item.toTensor() : at::Tensor();
    const bool mask = index.defined() && (index.scalar_type() == at::kBool || index.scalar_type() == at::kByte);
    if (index.defined()) list.set(i, checked(index, self.size(axis), wraps));
    axis += mask ? index.dim() : 1;
  }
  indices = std::move(list);
}

const jit::RegisterOperators check_operator(
    {jit::Operator("torchmem::checked(t indices, Any subject, int? dim, bool wraps) -> t", run_check,
                   c10::AliasAnalysisKind::FROM_SCHEMA)});

struct Indexing {
  const char *indices, *subject;
  bool wraps;
};

const std::unordered_map<std::string_view, Indexing> kIndexing = {
    {"embedding", {"indices", "weight", false}},
    {"embedding_bag", {"indices", "weight", false}},
    {"index_select", {"index", "self", false}},
    {"gather", {"index", "self", false}},
    {"scatter", {"index", "self", false}},
    {"scatter_add", {"index", "self", false}},
    {"scatter_reduce", {"index", "self", false}},
    {"index_add", {"index", "self", false}},
    {"index_copy", {"index", "self", false}},
    {"index_reduce", {"index", "self", false}},
    {"index_fill", {"index", "self", true}},
    {"index", {"indices", "self", true}},
    {"index_put", {"indices", "self", true}},
    {"take", {"index", "self", true}},
    {"put", {"index", "self", true}},
    {"one_hot", {"self", "num_classes", false}},
    {"embedding_renorm", {"indices", "self", true}},
};

}  // namespace

void IndexCheck::judge(int64_t least, int64_t most) const {
  if (least >= low && most < size) return;
  throw Error(TM_FAILED, "index ", least < low ? least : most, " is out of range for a dimension of size ", size);
}

void IndexCheck::judge() const {
  const auto read = [&](int i) -> int64_t {
    return dtype == at::kLong ? static_cast<const int64_t*>(extremes)[i] : static_cast<const int32_t*>(extremes)[i];
  };
  judge(read(0), read(1));
}

void insert_index_checks(jit::Graph& graph) {
  for_each_node(graph.block(), [](jit::Node* node) {
    std::string_view name = node->kind().toUnqualString();
    if (name.ends_with('_')) name.remove_suffix(1);
    const auto rule = kIndexing.find(name);
    if (rule == kIndexing.end() || !node->kind().is_aten()) return;
    const auto indices = parameter(node, rule->second.indices), subject = parameter(node, rule->second.subject);
    if (!indices || !subject) return;  // an overload for lists or strings
    jit::Graph& owner = *node->owningGraph();
    jit::WithInsertPoint before(node);
    const auto dim = parameter(node, "dim");
    jit::Value* axis =
        dim ? node->input(*dim) : owner.insertConstant(name.starts_with("embedding") ? c10::IValue(0) : c10::IValue());
    jit::Value* wraps = owner.insertConstant(rule->second.wraps);
    jit::Node* check = owner.insertNode(owner.create(c10::Symbol::fromQualString("torchmem::checked"),
                                                     {node->input(*indices), node->input(*subject), axis, wraps}));
    check->setSourceRange(node->sourceRange());
    node->replaceInput(*indices, check->output()->setType(node->input(*indices)->type()));
  });
}

}  // namespace torchmem

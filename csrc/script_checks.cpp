// Note [Index checks]
// On CUDA an index out of range is a device-side assert, which kills the context and every model in it. So indices pass
// through torchmem::checked first. Where the call may be captured, the check cannot wait for the GPU: it clamps the
// indices, so that the kernels stay in bounds, and posts their extremes for the host to judge when the call ends.
// The CPU's kernels raise an error, but one that works in place has by then written part of its result.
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
    if (running_call && running_call->model.is_table(self)) {
      running_call->gathered_bytes += indices.toTensor().numel() * (self.nbytes() / std::max<int64_t>(self.size(0), 1));
    }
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

// Bags start at 0, never go backwards and end within the indices. No device checks all of that.
void run_offsets_check(jit::Stack& stack) {
  const int64_t positions = jit::pop(stack).toTensor().numel() + 1;
  const at::Tensor offsets = stack.back().toTensor();
  if (offsets.dim() != 1 || offsets.numel() == 0) return;
  const at::Tensor bounded = checked(offsets, positions, false);
  checked(offsets.narrow(0, 0, 1), 1, false);
  checked(offsets.diff(), positions, false);
  stack.back() = std::get<0>(bounded.cummax(0));
}

const jit::RegisterOperators check_operators(
    {jit::Operator("torchmem::checked(t indices, Any subject, int? dim, bool wraps) -> t", run_check,
                   c10::AliasAnalysisKind::FROM_SCHEMA),
     jit::Operator("torchmem::checked.offsets(Tensor offsets, Tensor indices) -> Tensor", run_offsets_check,
                   c10::AliasAnalysisKind::FROM_SCHEMA)});

// Passes the node's argument at `position` through torchmem::checked, whose other arguments are `rest`.
void check_argument(jit::Node* node, size_t position, std::vector<jit::Value*> rest) {
  jit::Value* argument = node->input(position);
  rest.insert(rest.begin(), argument);
  jit::Node* check = node->owningGraph()->create(c10::Symbol::fromQualString("torchmem::checked"), rest);
  check->insertBefore(node)->setSourceRange(node->sourceRange());
  node->replaceInput(position, check->output()->setType(argument->type()));
}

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
    {"_no_grad_embedding_renorm", {"input", "weight", true}},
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

void insert_index_checks(jit::Graph& graph, at::Device device) {
  for_each_node(graph.block(), [&](jit::Node* node) {
    std::string_view name = node->kind().toUnqualString();
    const bool in_place = name.ends_with('_');
    if (in_place) name.remove_suffix(1);
    const auto rule = kIndexing.find(name);
    if (rule == kIndexing.end() || !node->kind().is_aten()) return;
    const auto indices = parameter(node, rule->second.indices), subject = parameter(node, rule->second.subject);
    if (!indices || !subject) return;  // an overload for lists or strings
    if (const auto offsets = parameter(node, "offsets")) check_argument(node, *offsets, {node->input(*indices)});
    if (!device.is_cuda() && !in_place) return;
    jit::Graph& owner = *node->owningGraph();
    jit::WithInsertPoint before(node);
    const auto dim = parameter(node, "dim");
    const bool by_row = name.find("embedding") != name.npos;
    jit::Value* axis = dim ? node->input(*dim) : owner.insertConstant(by_row ? c10::IValue(0) : c10::IValue());
    check_argument(node, *indices, {node->input(*subject), axis, owner.insertConstant(rule->second.wraps)});
  });
}

}  // namespace torchmem

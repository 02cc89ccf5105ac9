// Note [Tables]
// A call reads only a few rows of an embedding table, so a GPU can read them across the bus and the table need not take
// its memory. This finds the large weights that no method uses in any other way. A mistake would cost time but never an
// answer, since any kernel can read pinned memory.
#include "script.h"

namespace torchmem {
namespace {

// Leaving out less would save under a third of a millisecond of each swap-in.
constexpr size_t kLeastTable = 16 << 20;

bool picks_rows(const jit::Node* node, size_t input) {
  return (node->kind() == jit::aten::embedding || node->kind() == jit::aten::embedding_bag) &&
         parameter(node, "weight") == input;
}

bool reads_only_sizes(const jit::Node* node, size_t input) {
  static const auto checked = c10::Symbol::fromQualString("torchmem::checked");
  return node->kind() == jit::aten::size || node->kind() == jit::aten::dim || (node->kind() == checked && input == 1);
}

}  // namespace

void Tables::scan(const Flow& flow) {
  const auto visit = [&](const jit::Node* node) {
    if (node->kind() == jit::prim::GetAttr && flow.root(node->output())) return;
    for (size_t i = 0; i < node->inputs().size(); i++) {
      const c10::IValue* value = flow.root(node->input(i));
      if (!value || (value->isTensor() && reads_only_sizes(node, i))) continue;
      for_each_tensor(*value, [&](const at::Tensor& tensor) {
        if (tensor.storage().nbytes() < kLeastTable) return;
        (picks_rows(node, i) && tensor.is_contiguous() ? gathered_ : read_).insert(storage_id(tensor));
      });
    }
  };
  for_each_node(flow.graph.block(), [&](jit::Node* node) {
    visit(node);
    for (const jit::Block* block : node->blocks()) visit(block->return_node());
  });
  visit(flow.graph.return_node());
}

bool Tables::contains(StorageId storage) const { return gathered_.contains(storage) && !read_.contains(storage); }

}  // namespace torchmem

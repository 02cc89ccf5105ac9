// Note [State]
// Eviction drops weights and replay skips the interpreter, so both need to know what a model can write. libtorch's
// AliasDb cannot say: it lumps attributes together with inputs and with every tensor that was ever put in a list. We
// walk back from each write, through whatever may alias it, and see whether the walk reaches a part of the model. A
// doubt counts as a write, which costs the fast path but never an answer.
#include <torch/csrc/jit/runtime/operator.h>

#include "script.h"

namespace torchmem {
namespace {

using Values = std::vector<const jit::Value*>;

bool name_has(const jit::Node* node, std::initializer_list<std::string_view> pieces) {
  const std::string_view name = node->kind().toUnqualString();
  return std::ranges::any_of(pieces, [&](std::string_view piece) { return name.find(piece) != name.npos; });
}

bool is_tensor(const jit::Value* value) { return value->type()->kind() == c10::TypeKind::TensorType; }

bool is_mutable(const c10::TypePtr& type) {
  using enum c10::TypeKind;
  const auto kind = type->kind();
  if (kind == TensorType || kind == ListType || kind == DictType || kind == ClassType) return true;
  return kind == InterfaceType || kind == AnyType || std::ranges::any_of(type->containedTypes(), is_mutable);
}

// True if the argument for this parameter is, or may be, other than false, zero or None.
bool may_be_set(const jit::Node* node, std::string_view name) {
  if (!parameter(node, name)) return false;
  const auto value = constant_argument(node, name);
  return !value || !(value->isNone() || (value->isScalar() && value->toScalar().toDouble() == 0));
}

// Code that we cannot see into, or an operator that does not declare what it writes.
bool is_opaque(const jit::Node* node) {
  const auto kind = node->kind();
  if (kind == jit::prim::CallMethod || kind == jit::prim::CallFunction || kind == jit::prim::fork) return true;
  if (kind == jit::prim::Enter || kind == jit::prim::Exit || kind == jit::prim::awaitable) return true;
  const jit::Operator* op = kind.is_aten() || kind.is_prim() ? nullptr : node->maybeOperator();
  return op && op->aliasAnalysisKind() == c10::AliasAnalysisKind::CONSERVATIVE;
}

// The values that `value` may alias, hold or have been taken from.
Values sources(const jit::Value* value) {
  const jit::Node* node = value->node();
  const size_t at = value->offset();
  if (node->kind() == jit::prim::If) return {node->blocks()[0]->outputs()[at], node->blocks()[1]->outputs()[at]};
  if (node->kind() == jit::prim::Loop) return {node->input(at + 2), node->blocks()[0]->outputs()[at + 1]};
  if (node->kind() == jit::prim::Param) {
    const jit::Node* loop = node->owningBlock()->owningNode();
    return loop && loop->kind() == jit::prim::Loop && at > 0 ? sources(loop->outputs()[at - 1]) : Values{};
  }
  const Values all(node->inputs().begin(), node->inputs().end());
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (!schema || schema->is_vararg() || at >= schema->returns().size() || is_opaque(node)) return all;
  if (node->kind() == c10::Symbol::fromQualString("torchmem::checked")) return {all[0]};
  if (!is_tensor(value)) {
    const auto kind = value->type()->kind();  // an object, such as a module picked by index, is never fresh
    const bool fresh = (kind == c10::TypeKind::ListType || kind == c10::TypeKind::DictType) &&
                       !schema->returns()[at].alias_info() &&
                       std::ranges::none_of(value->type()->containedTypes(), is_mutable);
    return fresh ? Values{} : all;
  }
  // These can return their first argument, or a view of it, though their schemas do not say so.
  if (name_has(node, {"dropout", "type_as", "atleast_", "einsum", "unsafe_", "sum_to_size", "cartesian_prod", "data",
                      "conj_physical", "to_dense", "dequantize", "lift", "unwrap_optional", "_cast_", "flatten_dense",
                      "reshape_from"})) {
    return {all.begin(), all.begin() + std::min<size_t>(all.size(), name_has(node, {"einsum"}) ? 2 : 1)};
  }
  if (!schema->returns()[at].alias_info()) {
    const bool declared = schema->returns()[at].type()->kind() == c10::TypeKind::TensorType;
    return declared ? Values{} : all;
  }
  Values aliased;
  for (size_t i = 0; i < all.size(); i++) {
    const c10::Argument& argument = schema->arguments()[i];
    const bool generic = argument.type()->hasFreeVariables();  // such as the default of dict.get
    if (argument.alias_info() || generic || !is_tensor(all[i])) aliased.push_back(all[i]);
  }
  return aliased;
}

// The arguments that a node may change.
Values targets(const jit::Node* node) {
  if (is_opaque(node)) return {node->inputs().begin(), node->inputs().end()};
  if (node->kind() == jit::prim::SetAttr) return {node->input(0)};
  const c10::FunctionSchema* schema = node->maybeSchema();
  if (!schema) return {};
  const std::string_view name = node->kind().toUnqualString();
  // One tensor takes the other's storage, so later writes to either reach both.
  if (name == "set_" || name == "set_data") return {node->inputs().begin(), node->inputs().end()};
  if (name.starts_with("_no_grad_")) return {node->input(0)};  // not all of these declare their write
  // Normalisation updates its running statistics without declaring it.
  const bool updates =
      may_be_set(node, "training") || may_be_set(node, "use_input_stats") || name_has(node, {"_stats"});
  Values out;
  for (size_t i = 0; i < std::min(schema->arguments().size(), node->inputs().size()); i++) {
    const c10::Argument& argument = schema->arguments()[i];
    const bool declared = argument.alias_info() && argument.alias_info()->isWrite();
    if (declared || (updates && argument.name().starts_with("running_"))) out.push_back(node->input(i));
  }
  return out;
}

// True if the node only changes what a container holds, as append does, and not the tensors in it.
bool is_store(const jit::Node* node, const jit::Value* target) {
  if (node->kind() == jit::prim::SetAttr) return true;
  if (is_opaque(node) || is_tensor(target) || name_has(node, {"_foreach_", "_fused_"})) return false;
  if (target != node->input(0)) return false;  // a list given as out=
  return target->type()->kind() == c10::TypeKind::ListType || target->type()->kind() == c10::TypeKind::DictType;
}

std::string describe(const jit::Value* root, const jit::Node* writer) {
  const jit::Node* named = writer->kind() == jit::prim::SetAttr ? writer : root->node();
  if (!named->hasAttribute(jit::attr::name)) return c10::str(writer->kind().toQualString(), " may write to the model");
  if (named == writer) return c10::str("it assigns the attribute '", named->s(jit::attr::name), "'");
  return c10::str(writer->kind().toQualString(), " may write to '", named->s(jit::attr::name), "'");
}

class Writes {
 public:
  Writes(const Flow& flow, std::unordered_set<StorageId>& written) : flow_(flow), written_(written) {}

  std::string find() {
    // Stores come first, because a later write may reach a tensor through the container that it was put in.
    std::vector<Write> stores;
    for_each_node(flow_.graph.block(), [&](const jit::Node* node) {
      for (const jit::Value* target : targets(node))
        (is_store(node, target) ? stores : overwrites_).emplace_back(node, target);
    });
    // In a loop, a store can reach a container by way of one that comes after it.
    for (bool grew = true; grew;) {
      grew = false;
      for (const auto& [node, target] : stores) grew |= store(node, target);
    }
    std::unordered_set<const jit::Value*> seen;
    for (const auto& [node, target] : overwrites_) {
      walk(target, /*through_tensors=*/true, seen, [&](const jit::Value* value) {
        const c10::IValue* root = flow_.root(value);
        if (!root) return;
        note(value, node);
        for_each_tensor(*root, [&](const at::Tensor& tensor) { written_.insert(storage_id(tensor)); });
      });
    }
    return reason_;
  }

 private:
  using Write = std::pair<const jit::Node*, const jit::Value*>;

  // Adds the node's other arguments to each container that `target` may be. True if any of that is new.
  bool store(const jit::Node* node, const jit::Value* target) {
    bool grew = false;
    std::unordered_set<const jit::Value*> seen;
    walk(target, /*through_tensors=*/false, seen, [&](const jit::Value* container) {
      const c10::IValue* owner = flow_.root(container);
      if (owner) note(container, node);
      // What an assignment replaces must be loose, or it would go on taking room in the paged range.
      if (owner && node->kind() == jit::prim::SetAttr && container == target) {
        for_each_tensor(owner->toObjectRef().getAttr(node->s(jit::attr::name)),
                        [&](const at::Tensor& tensor) { written_.insert(storage_id(tensor)); });
      }
      for (const jit::Value* item : node->inputs()) {
        if (item == target || !is_mutable(item->type()) || !stored_.emplace(container, item).second) continue;
        grew = true;
        contents_[container].push_back(item);
        if (flow_.root(container)) overwrites_.emplace_back(node, item);  // another call can write what is kept
      }
    });
    return grew;
  }

  template <class Visit>
  void walk(const jit::Value* start, bool through_tensors, std::unordered_set<const jit::Value*>& seen, Visit visit) {
    for (Values pending{start}; !pending.empty();) {
      const jit::Value* value = pending.back();
      pending.pop_back();
      if (!is_mutable(value->type()) || (is_tensor(value) && !through_tensors) || !seen.insert(value).second) continue;
      std::ranges::copy(contents_[value], std::back_inserter(pending));
      if (!flow_.root(value)) std::ranges::copy(sources(value), std::back_inserter(pending));
      visit(value);
    }
  }

  void note(const jit::Value* root, const jit::Node* writer) {
    if (reason_.empty()) reason_ = describe(root, writer);
  }

  const Flow& flow_;
  std::unordered_set<StorageId>& written_;
  std::unordered_map<const jit::Value*, Values> contents_;
  std::set<std::pair<const jit::Value*, const jit::Value*>> stored_;  // the same, for lookup
  std::vector<Write> overwrites_;
  std::string reason_;
};

bool is_random(const jit::Node* node) {
  if (name_has(node, {"_no_grad_normal_", "_no_grad_uniform_"})) return true;
  if (!node->isNondeterministic()) return false;
  // Dropout, RNNs and attention draw numbers only when asked to.
  for (const char* name : {"train", "training", "dropout_p"}) {
    if (parameter(node, name)) return may_be_set(node, name);
  }
  return true;
}

}  // namespace

std::string find_writes(const Flow& flow, std::unordered_set<StorageId>& written) {
  return Writes(flow, written).find();
}

// Note [Replay safety]
// A replay repeats the GPU's work and skips the host's. That is right if the host's work depends only on the signature:
// shapes, dtypes and scalar arguments. Tensor arguments live on the GPU, so the host could learn more only by
// synchronising, and that makes the capture fail. This function looks for what a capture would not notice.
std::string find_replay_hazard(jit::Graph& graph) {
  std::string hazard;
  for_each_node(graph.block(), [&](const jit::Node* node) {
    const auto kind = node->kind();
    if (!hazard.empty() || kind == jit::prim::RaiseException || kind == jit::aten::warn) return;
    if (kind == jit::prim::SetAttr || kind == c10::Symbol::fromQualString("torchmem::checked")) return;
    if (name_has(node, {"is_autocast_", "is_grad_enabled"})) return;  // marked as effects, but they only read a mode
    const char* why = nullptr;
    if (!kind.is_aten() && !kind.is_prim()) {
      why = "is a custom operator";
    } else if (is_opaque(node) || node->hasSideEffects()) {
      why = "has effects that a replay would skip";
    } else if (is_random(node)) {
      why = "draws random numbers";
    } else if (name_has(node, {"nonzero", "masked_select", "unique", "_pack_padded_sequence"})) {
      why = "gives a shape that depends on tensor values";
    } else if (may_be_set(node, "non_blocking") || may_be_set(node, "pin_memory") || name_has(node, {"pin_memory"})) {
      why = "may use host memory without waiting";
    } else if (name_has(node, {"fft"})) {
      why = "uses cuFFT plans, which libtorch may free";
    }
    if (why) hazard = c10::str(kind.toQualString(), " ", why);
  });
  return hazard;
}

}  // namespace torchmem

// Flattens methods, and finds where they read the model's tensors.
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/inline_fork_wait.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "script.h"

namespace torchmem {
namespace {

std::vector<jit::Node*> inlinable_calls(jit::Graph& graph) {
  std::vector<jit::Node*> calls;
  for_each_node(graph.block(), [&](jit::Node* node) {
    const bool call = node->kind() == jit::prim::CallMethod || node->kind() == jit::prim::CallFunction;
    if (call && node->owningGraph() == &graph && jit::tryToGraphFunction(node) != nullptr) calls.push_back(node);
  });
  return calls;
}

// The module in which a call runs: its receiver, if that is a chain of attributes, or else the caller's.
std::string callee_path(const jit::Node* call) {
  const jit::Value* receiver = call->input(0);
  if (call->kind() != jit::prim::CallMethod || !receiver->type()->is_module()) return module_path(call);
  std::string path;
  for (; receiver->node()->kind() == jit::prim::GetAttr; receiver = receiver->node()->input()) {
    path = receiver->node()->s(jit::attr::name) + (path.empty() ? "" : ".") + path;
  }
  return receiver == call->owningGraph()->inputs()[0] ? path : module_path(call);
}

// libtorch's inliner forgets the calls that led to the one that it inlines, and names a module by its last attribute
// alone. This one keeps the whole stack, and the module's path as the name of its innermost level.
void inline_call(jit::Node* call) {
  jit::GraphFunction* callee = jit::tryToGraphFunction(call);
  std::string path = callee_path(call);
  auto stack = c10::make_intrusive<jit::InlinedCallStack>(callee, call->sourceRange(), std::nullopt, path);
  if (const auto outer = call->callstack()) {
    const auto levels = (*outer)->vec();
    for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
      stack = c10::make_intrusive<jit::InlinedCallStack>(stack, std::get<0>(*level), std::get<1>(*level));
    }
  }
  const jit::WithInsertPoint here(call);
  jit::Node* const before = call->prev();
  const auto arguments = call->inputs().slice(call->kind() == jit::prim::CallFunction ? 1 : 0);
  const auto results = jit::insertGraph(*call->owningGraph(), *callee->graph(), arguments);
  for (jit::Node* added = before->next(); added != call; added = added->next()) {
    for_each_node(added, [&](jit::Node* node) { node->setCallStack(stack); });
  }
  for (size_t i = 0; i < results.size(); i++) call->output(i)->replaceAllUsesWith(results[i]);
  call->destroy();
}

Assigned::value_type attribute_of(const jit::Node* node) {
  return {node->input(0)->type().get(), node->s(jit::attr::name)};
}

// A level of that recursion takes under 1 KiB of stack, and a fused kernel is never near this long.
constexpr int kLongestChain = 1000;

const jit::RegisterOperators break_operator(
    {jit::Operator("torchmem::chain_break() -> ()", [](jit::Stack&) {}, c10::AliasAnalysisKind::CONSERVATIVE)});

void break_chains(jit::Block* block) {
  int length = 0;
  for (jit::Node* node : block->nodes()) {
    for (jit::Block* inner : node->blocks()) break_chains(inner);
    if (node->kind() == jit::prim::Constant || ++length % kLongestChain != 0) continue;
    const auto kind = c10::Symbol::fromQualString("torchmem::chain_break");
    block->owningGraph()->create(kind, /*num_outputs=*/0)->insertBefore(node);
  }
}

}  // namespace

// The interpreter compiles a run of nodes that each feed only the next as one expression, by recursion (CanEmitInline,
// then emitUse), so some thousands of layers overflow the stack. A node that nothing uses ends the run.
void break_chains(jit::Graph& graph) { break_chains(graph.block()); }

std::optional<size_t> parameter(const jit::Node* node, std::string_view name) {
  const c10::FunctionSchema* schema = node->maybeSchema();
  return schema ? std::optional<size_t>(schema->argumentIndexWithName(name)) : std::nullopt;
}

std::optional<c10::IValue> constant_argument(const jit::Node* node, std::string_view name) {
  const auto at = parameter(node, name);
  return at ? jit::toIValue(node->input(*at)) : std::nullopt;
}

std::string module_path(const jit::Node* node) {
  auto level = node->callstack();
  while (level && (*level)->callee()) level = (*level)->callee();
  return level ? (*level)->function_name() : "";
}

Graphs all_graphs(const jit::Module& module) {
  Graphs graphs;
  for (jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    if (auto* script = jit::tryToGraphFunction(*function)) graphs.push_back(script->graph());
  }
  return graphs;
}

Assigned assigned_attributes(const jit::Module& module) {
  Assigned assigned;
  for (jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    const auto* script = jit::tryToGraphFunction(*function);
    if (!script || script->name() == "__setstate__") continue;
    for_each_node(script->graph()->block(), [&](jit::Node* node) {
      if (node->kind() == jit::prim::SetAttr) assigned.insert(attribute_of(node));
    });
  }
  return assigned;
}

std::shared_ptr<jit::Graph> flatten(const jit::Method& method, const Assigned& assigned) {
  auto graph = method.graph()->copy();
  do {
    std::ranges::for_each(inlinable_calls(*graph), inline_call);
    jit::InlineForkWait(graph);  // a forked task would run on another thread, outside the lane's stream
  } while (!inlinable_calls(*graph).empty());

  // Folding `self.training` removes the branches that update batch norm, which would pass for state.
  const Flow flow(*graph, method.owner()._ivalue());
  std::unordered_set<const jit::Value*> changing;
  for_each_node(graph->block(), [&](jit::Node* node) {
    if (node->kind() != jit::prim::GetAttr) return;
    const c10::IValue* value = flow.root(node->output());
    if (assigned.contains(attribute_of(node)) || changing.contains(node->input())) {
      changing.insert(node->output());
    } else if (value && (value->isBool() || value->isInt() || value->isDouble() || value->isString())) {
      jit::WithInsertPoint before(node);
      node->output()->replaceAllUsesWith(graph->insertConstant(*value));
    }
  });
  jit::ConstantPropagationImmutableTypes(graph);
  return graph;
}

Flow::Flow(jit::Graph& graph, const c10::IValue& self) : graph(graph), roots_{{graph.inputs()[0], self}} {
  for_each_node(graph.block(), [&](jit::Node* node) {
    if (node->kind() == jit::prim::GetAttr) {
      const c10::IValue* owner = root(node->input());
      if (owner && owner->isObject()) roots_[node->output()] = owner->toObjectRef().getAttr(node->s(jit::attr::name));
    } else if (node->kind() == jit::prim::Constant) {
      const auto value = jit::toIValue(node->output());
      if (value && value->isPtrType() && !value->isString()) roots_[node->output()] = *value;
    }
  });
}

const c10::IValue* Flow::root(const jit::Value* value) const {
  const auto found = roots_.find(value);
  return found == roots_.end() ? nullptr : &found->second;
}

// Any use counts as a read of all that the value holds, even putting it in a list, and even in a branch not taken.
void Flow::for_each_first_use(const std::function<void(jit::Node*, const at::Tensor&)>& visit) const {
  std::unordered_set<const jit::Value*> seen;
  const auto scan = [&](const auto& scan, jit::Node* outermost, jit::Node* node) -> void {
    if (node->kind() == jit::prim::GetAttr && root(node->output())) return;
    for (const jit::Value* input : node->inputs()) {
      if (const c10::IValue* value = root(input); value && seen.insert(input).second) {
        for_each_tensor(*value, [&](const at::Tensor& tensor) { visit(outermost, tensor); });
      }
    }
    for (jit::Block* block : node->blocks()) {
      for (jit::Node* inner : block->nodes()) scan(scan, outermost, inner);
      scan(scan, outermost, block->return_node());
    }
  };
  for (jit::Node* node : graph.nodes()) scan(scan, node, node);
  scan(scan, graph.return_node(), graph.return_node());
}

std::vector<std::vector<at::Tensor>> Flow::rnn_buffers() const {
  std::vector<std::vector<at::Tensor>> buffers;
  for_each_node(graph.block(), [&](jit::Node* node) {
    const auto at = parameter(node, "params");
    if (!at || !parameter(node, "bidirectional") || constant_argument(node, "has_biases") != c10::IValue(true)) return;
    jit::Value* list = node->input(*at);
    auto& tensors = buffers.emplace_back();
    for (const jit::Value* item : root(list) ? at::ArrayRef(list) : list->node()->inputs()) {
      if (const c10::IValue* value = root(item)) for_each_tensor(*value, [&](const auto& t) { tensors.push_back(t); });
    }
    std::ranges::stable_partition(tensors, [](const at::Tensor& t) { return t.dim() == 2; });  // biases come last
  });
  return buffers;
}

}  // namespace torchmem

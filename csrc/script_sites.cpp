// Note [Sites]
// The interpreter does not tell which node it is running, but it gives that node's source range and those of the calls
// that were inlined around it. This chain survives every copy that the profiling executor makes, so it finds the node
// in the method's own flat graph. A node is described once, when it first allocates.
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/jit/passes/pass_manager.h>

#include "call.h"

namespace torchmem {
namespace {

using Chain = std::vector<jit::StackEntry>;  // innermost first; `filename` is the function's name

// Sites are never freed, so equal ones are kept once however often a model is loaded.
class SiteTable {
 public:
  static SiteTable& get() {
    static auto* table = new SiteTable;
    return *table;
  }

  int32_t add(const std::string& operation, const std::string& module, const Chain& chain) {
    c10::impl::GenericList levels(c10::AnyType::get());
    for (const jit::StackEntry& entry : chain) {
      if (entry.range.source()) levels.push_back(describe(entry));
    }
    const c10::IValue site = c10::ivalue::Tuple::create(operation, module, levels);
    std::string content = c10::str(site);
    std::lock_guard lock(mutex_);
    const auto [found, fresh] = numbers_.try_emplace(std::move(content), sites_.size() + 1);
    if (fresh) sites_.push_back(site);
    return found->second;
  }

  c10::IValue at(int32_t number) {
    std::lock_guard lock(mutex_);
    return sites_.at(number - 1);
  }

 private:
  static c10::IValue describe(const jit::StackEntry& entry) {
    std::optional<jit::SourceRange> origin;
    try {
      origin = entry.range.findSourceRangeThatGenerated();
    } catch (const std::exception&) {  // damaged debug records must not fail an allocation
    }
    const bool original = origin && origin->source() && !origin->source()->filename().value_or("").empty();
    const jit::SourceRange& range = original ? *origin : entry.range;
    const auto [file, line, column] = range.file_line_col().value_or(std::tuple<std::string, size_t, size_t>());
    // The tracer's "source" is the Python stack, which starts with the file's name.
    const auto& text = range.source()->text_str();
    const bool traced = original && text.size() > file.size() && text.substr(0, file.size() + 1).str() == file + "(";
    return c10::ivalue::Tuple::create(
        {entry.filename, file, static_cast<int64_t>(line), original, traced ? text.str() : std::string()});
  }

  std::mutex mutex_;
  std::vector<c10::IValue> sites_;
  std::unordered_map<std::string, int32_t> numbers_;
};

// It is 0 for a chain with no source.
uint64_t fingerprint(const Chain& chain) {
  uint64_t hash = 0;
  for (const jit::StackEntry& entry : chain) {
    const auto source = reinterpret_cast<uint64_t>(entry.range.source().get());
    if (source == 0) continue;
    for (const uint64_t word : {source, entry.range.start(), entry.range.end()}) hash = c10::twang_mix64(hash ^ word);
  }
  return hash;
}

Chain chain_of(const jit::Node* node, std::string function) {
  Chain chain;
  if (const auto calls = node->callstack()) {
    for (const auto& [callee, range, module] : (*calls)->vec()) {
      chain.push_back({std::exchange(function, callee->name()), range});
    }
  }
  chain.push_back({function, node->sourceRange()});
  std::ranges::reverse(chain);
  return chain;
}

int32_t site_in(Program& program, const Chain& running) {
  const uint64_t key = fingerprint(running);
  if (key == 0) return 0;
  std::lock_guard lock(program.sites_mutex);
  if (program.sites.empty()) {
    // An operator shares its range with the nodes that build its arguments, and with those that unpack its result.
    for_each_node(program.optimised.graph()->block(), [&](const jit::Node* node) {
      const jit::Node*& known = program.sites[fingerprint(chain_of(node, ""))].node;
      if (known == nullptr || !node->kind().is_prim()) known = node;
    });
  }
  auto& [node, number] = program.sites[key];
  if (number != 0) return number;
  if (node == nullptr) return number = SiteTable::get().add("", "", running);  // the optimiser made it
  const Chain chain = chain_of(node, program.schema.name());
  return number = SiteTable::get().add(node->kind().toQualString(), module_path(node), chain);
}

// A fused group has no source of its own, so it borrows that of the operator that gives its first result.
void locate_groups(jit::Block* block) {
  for (jit::Node* node : block->nodes()) {
    for (jit::Block* inner : node->blocks()) locate_groups(inner);
    if (!node->hasAttribute(jit::attr::Subgraph)) continue;
    jit::Graph& group = *node->g(jit::attr::Subgraph);
    locate_groups(group.block());
    if (group.outputs().empty()) continue;
    const jit::Node* last = group.outputs()[0]->node();
    node->setSourceRange(last->sourceRange());
    if (const auto calls = last->callstack()) node->setCallStack(*calls);
  }
}

const jit::RegisterPostPass after_fusion([](std::shared_ptr<jit::Graph>& graph) { locate_groups(graph->block()); });

}  // namespace

bool in_backward() { return static_cast<bool>(torch::autograd::get_current_node()); }

int32_t current_site() {
  if (const auto node = torch::autograd::get_current_node()) {
    thread_local std::unordered_map<std::string, int32_t> numbers;
    const std::string name = node->name();
    int32_t& number = numbers[name];
    return number != 0 ? number : number = SiteTable::get().add(name, "", {});
  }
  return running_call ? site_in(running_call->program, jit::currentCallstack()) : 0;
}

TM_EXPORT tm_error* tm_site_describe(int32_t site, tm_result** out) {
  return guard([&] {
    tm_lane host(at::kCPU);
    *out = encode(host, SiteTable::get().at(site), false).release();
  });
}

}  // namespace torchmem

// What is particular to TorchScript: reading, rewriting and analysing its graphs.
#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/csrc/jit/ir/ir.h>

#include <future>
#include <set>
#include <span>
#include <unordered_set>

#include "torchmem.h"
#include "weights.h"

namespace torchmem {

namespace jit = torch::jit;

// Visits nodes in program order, nested blocks included. `visit` may insert nodes before the one that it is given.
template <class Visit>
void for_each_node(jit::Block* block, const Visit& visit);

template <class Visit>
void for_each_node(jit::Node* node, const Visit& visit) {
  visit(node);
  for (jit::Block* inner : node->blocks()) for_each_node(inner, visit);
  if (node->hasAttribute(jit::attr::Subgraph)) for_each_node(node->g(jit::attr::Subgraph)->block(), visit);
}

template <class Visit>
void for_each_node(jit::Block* block, const Visit& visit) {
  for (jit::Node* node : block->nodes()) for_each_node(node, visit);
}

// The position of the operator's parameter with this name.
std::optional<size_t> parameter(const jit::Node* node, std::string_view name);
// The argument for that parameter, if it is a constant.
std::optional<c10::IValue> constant_argument(const jit::Node* node, std::string_view name);

// ---- script_read.cpp ----

struct Read {
  jit::Module module;
  std::future<void> finished;  // debug records are read on another thread, and the file must stay open until then
};

// Loads on the CPU. `unread` gets the address and the index of each deferred record whose bytes were skipped.
Read read_module(int fd, size_t size, std::span<const tm_record> deferred,
                 std::unordered_map<const void*, int64_t>& unread);

// ---- script_retarget.cpp ----

using Graphs = std::vector<std::shared_ptr<jit::Graph>>;

struct Constants {
  std::vector<at::Tensor> on_device, on_host;
  bool transparent = true;
};

// Rewrites the devices that tracing baked into the code, and sorts its tensor constants by where they belong.
Constants retarget(const Graphs& graphs, at::Device device);

// ---- script_checks.cpp ----

// Puts a bounds check before each operator that indexes with a tensor and cannot fail cleanly on this device.
void insert_index_checks(jit::Graph& graph, at::Device device);

// ---- script_flow.cpp ----

// The graph of every function in the module's file.
Graphs all_graphs(const jit::Module& module);

// Attributes that some code assigns after the load, by class and name.
using Assigned = std::set<std::pair<const c10::Type*, std::string>>;

Assigned assigned_attributes(const jit::Module& module);

// A method as one graph, with calls inlined and with attributes that cannot change folded in.
std::shared_ptr<jit::Graph> flatten(const jit::Method& method, const Assigned& assigned);

// Lets the interpreter compile a graph of any length. Analyse the graph first: this adds custom operators to it.
void break_chains(jit::Graph& graph);

// The module that a node of a flat graph came from, such as "layer1.0.conv1".
std::string module_path(const jit::Node* node);

// Which of a flat graph's values are parts of the model, and where the graph reads them.
class Flow {
 public:
  Flow(jit::Graph& graph, const c10::IValue& self);

  // The part of the model that this value is at load, or NULL.
  const c10::IValue* root(const jit::Value* value) const;
  // Visits the model's tensors as the graph first uses them, with the outermost node that does.
  void for_each_first_use(const std::function<void(jit::Node*, const at::Tensor&)>& visit) const;
  // The parameters of each RNN, in the order of cuDNN's flat buffer.
  std::vector<std::vector<at::Tensor>> rnn_buffers() const;

  jit::Graph& graph;

 private:
  std::unordered_map<const jit::Value*, c10::IValue> roots_;
};

// ---- script_epilogues.cpp ----

// Offers the steps that follow each convolution to tm_lane::fuse. The graph must not write any weight.
void gather_epilogues(const Flow& flow, bool on_cudnn);

// ---- script_tables.cpp ----

// The large storages from which the scanned methods only pick rows.
class Tables {
 public:
  void scan(const Flow& flow);
  bool contains(StorageId storage) const;

 private:
  std::unordered_set<StorageId> gathered_, read_;
};

// ---- script_effects.cpp ----

// Says what state the graph may write, or gives "". It adds each storage that may be overwritten to `written`.
std::string find_writes(const Flow& flow, std::unordered_set<StorageId>& written);
// Says why a replay could differ from a call, or gives "".
std::string find_replay_hazard(jit::Graph& graph);

}  // namespace torchmem

// A loaded model: its methods, and where its weights are.
#pragma once

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <mutex>

#include "script.h"

namespace torchmem {

struct Program {
  Program(const jit::Method& method, std::shared_ptr<jit::Graph> flat)
      : schema(method.function().getSchema()), optimised(method.name(), std::move(flat), nullptr) {}

  const c10::FunctionSchema schema;
  jit::GraphFunction optimised;
  std::string replay_hazard;

  // For the interpreter alone; see tm_model::bare_code.
  struct Bare {
    std::once_flag compiled;
    jit::Code code;
  };
  Bare bare[2];  // without and with the shim's kernels

  // See Note [Sites].
  struct Site {
    const jit::Node* node = nullptr;
    int32_t number = 0;
  };
  std::mutex sites_mutex;
  std::unordered_map<uint64_t, Site> sites;
};

// An optimiser's state for one parameter.
struct Moments {
  at::Tensor parameter, first, second;
  int64_t steps = 0;
};

}  // namespace torchmem

struct tm_model {
  tm_model(torch::jit::Module module, at::Device device) : module(std::move(module)), device(device) {}

  // The method with no optimisation. If it can be replayed, it waits for each stretch of weights as it needs it.
  const torch::jit::Code& bare_code(torchmem::Program& program, bool kernels);
  bool is_table(const at::Tensor& tensor) const;

  const torch::jit::Module module;
  const at::Device device;
  std::vector<std::unique_ptr<torchmem::Program>> programs;
  std::string state;  // why the model is stateful
  int64_t graph_nodes = 0;
  bool opaque = false;                   // some weights are out of our sight
  std::vector<at::Tensor> constants;     // those that belong on the device
  std::vector<torchmem::Weight> paged;   // tables first
  std::vector<torchmem::Weight> parked;  // loose weights that are waiting on the host
  std::vector<tm_part> parts;
  std::unordered_map<const c10::TensorImpl*, torchmem::Moments> moments;
  bool uses_adam = false;
};

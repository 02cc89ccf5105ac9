// A backward pass and optimiser steps, with the tensors that torch.optim would make.
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_div.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_sqrt.h>
#include <ATen/ops/zeros_like.h>

#include "call.h"
#include "cpu_allocator.h"

namespace torchmem {
namespace {

constexpr double kMomentum = 0.9, kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;

// Parameters that have had equally many steps, and are updated together.
struct Group {
  std::vector<at::Tensor> parameters, gradients, first, second;
  int64_t steps = 0;
};

void sgd_step(const Group& group, double rate) {
  at::_foreach_mul_(group.first, kMomentum);
  at::_foreach_add_(group.first, group.gradients);
  at::_foreach_add_(group.parameters, group.first, -rate);
}

void adam_step(const Group& group, double rate) {
  at::_foreach_lerp_(group.first, group.gradients, 1 - kBeta1);
  at::_foreach_mul_(group.second, kBeta2);
  at::_foreach_addcmul_(group.second, group.gradients, group.gradients, 1 - kBeta2);
  const auto denominators = at::_foreach_sqrt(group.second);
  at::_foreach_div_(denominators, std::sqrt(1 - std::pow(kBeta2, group.steps)));
  at::_foreach_add_(denominators, kEpsilon);
  at::_foreach_addcdiv_(group.parameters, group.first, denominators, -rate / (1 - std::pow(kBeta1, group.steps)));
}

std::vector<at::Tensor> with_gradients(const tm_model& model) {
  std::vector<at::Tensor> found;
  std::unordered_set<const c10::TensorImpl*> seen;
  for_each_tensor(model.module._ivalue(), [&](const at::Tensor& tensor) {
    if (tensor.is_leaf() && tensor.grad().defined() && seen.insert(tensor.unsafeGetTensorImpl()).second) {
      found.push_back(tensor);
    }
  });
  return found;
}

// As torch.optim does, it updates all parameters at once on a GPU, and one at a time on the CPU.
void step(tm_model& model, bool adam, double rate) {
  const auto parameters = with_gradients(model);
  if (parameters.empty()) throw Error(TM_BAD_ARGUMENT, "no parameter has a gradient; run a backward pass first");
  if (std::exchange(model.uses_adam, adam) != adam) model.moments.clear();
  std::vector<Group> groups;
  for (const at::Tensor& parameter : parameters) {
    Moments& moments = model.moments[parameter.unsafeGetTensorImpl()];
    moments.parameter = parameter;
    if (!moments.first.defined()) moments.first = at::zeros_like(parameter);
    if (adam && !moments.second.defined()) moments.second = at::zeros_like(parameter);
    moments.steps++;
    if (groups.empty() || model.device.is_cpu() || groups.back().steps != moments.steps) groups.emplace_back();
    Group& group = groups.back();
    group.steps = moments.steps;
    group.parameters.push_back(parameter);
    group.gradients.push_back(parameter.grad());
    group.first.push_back(moments.first);
    group.second.push_back(moments.second);
  }
  for (const Group& group : groups) adam ? adam_step(group, rate) : sgd_step(group, rate);
}

void backward(const c10::IValue& tensors) {
  const c10::AutoGradMode gradients(true);
  at::Tensor loss;
  for_each_tensor(tensors, [&](const at::Tensor& tensor) {
    if (tensor.requires_grad() && tensor.is_floating_point()) {
      loss = loss.defined() ? loss.add(tensor.sum()) : tensor.sum();
    }
  });
  if (!loss.defined()) {
    throw Error(TM_BAD_ARGUMENT, "no tensor of the result has an autograd graph: the call had gradients off, ",
                "or no parameter requires a gradient, as in a frozen model");
  }
  loss.backward();
}

template <class Body>
tm_error* on_lane(tm_lane& lane, int16_t reason, const Body& body) {
  return guard([&] {
    const int64_t refusals_before = refusals;
    const Scoped reasoned(purpose, reason);
    try {
      apply_settings(lane);
      body();
      lane.drain();
    } catch (...) {
      fail_call(lane, refusals_before);
    }
  });
}

}  // namespace

TM_EXPORT tm_error* tm_backward(tm_lane* lane, const tm_values* tensors) {
  return on_lane(*lane, TM_FOR_BACKWARD, [&] { backward(decode_value(*lane, *tensors)); });
}

TM_EXPORT tm_error* tm_model_step(tm_lane* lane, tm_model* model, int32_t adam, double rate) {
  return on_lane(*lane, TM_FOR_STEP, [&] { step(*model, adam, rate); });
}

TM_EXPORT tm_error* tm_model_free_gradients(tm_model* model) {
  return guard([&] {
    for (const at::Tensor& parameter : with_gradients(*model)) parameter.mutable_grad().reset();
  });
}

TM_EXPORT tm_error* tm_model_free_optimizer(tm_model* model) {
  return guard([&] { model->moments.clear(); });
}

}  // namespace torchmem

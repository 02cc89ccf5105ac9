#include "weights.h"

#include <ATen/core/Dict.h>
#include <ATen/ops/empty.h>

#include <unordered_set>

namespace torchmem {
namespace {

at::Tensor bytes_of(const c10::Storage& storage) {
  return at::empty({0}, at::TensorOptions(at::kByte).device(storage.device())).set_(storage);
}

// Visits each defined tensor and each C++ object inside a value.
void for_each_leaf(const c10::IValue& root, const std::function<void(const c10::IValue&)>& visit) {
  std::unordered_set<const void*> seen;
  const auto walk = [&](const auto& walk, const c10::IValue& value) -> void {
    if (value.isTensor() || value.isCapsule()) {
      if (value.isCapsule() || value.toTensor().defined()) visit(value);
    } else if (!value.isPtrType() || !seen.insert(value.internalToPointer()).second) {
      return;
    } else if (value.isObject()) {
      for (const auto& item : value.toObjectRef().slots()) walk(walk, item);
    } else if (value.isList()) {
      for (const auto& item : value.toListRef()) walk(walk, item);
    } else if (value.isTuple()) {
      for (const auto& item : value.toTupleRef().elements()) walk(walk, item);
    } else if (value.isGenericDict()) {
      for (const auto& entry : value.toGenericDict()) {
        walk(walk, entry.key());
        walk(walk, entry.value());
      }
    }
  };
  walk(walk, root);
}

}  // namespace

bool for_each_tensor(const c10::IValue& root, const std::function<void(const at::Tensor&)>& visit) {
  bool transparent = true;
  for_each_leaf(root, [&](const c10::IValue& leaf) {
    const at::Tensor* tensor = leaf.isTensor() ? &leaf.toTensor() : nullptr;
    if (tensor && tensor->layout() == at::kStrided && !tensor->is_quantized() && !tensor->is_nested()) {
      return visit(*tensor);
    }
    transparent = false;
  });
  return transparent;
}

void for_each_sparse(const c10::IValue& root, const std::function<void(const at::Tensor&)>& visit) {
  for_each_leaf(root, [&](const c10::IValue& leaf) {
    if (leaf.isTensor() && (leaf.toTensor().is_sparse() || leaf.toTensor().layout() == at::kSparseCsr))
      visit(leaf.toTensor());
  });
}

size_t move_sparse(const at::Tensor& tensor, at::Device device) {
  if (tensor.device() != device) tensor.set_data(tensor.to(device));
  if (tensor.is_sparse()) return tensor._values().nbytes() + tensor._indices().nbytes();
  return tensor.values().nbytes() + tensor.crow_indices().nbytes() + tensor.col_indices().nbytes();
}

void Weight::adopt(c10::Storage target) {
  for (Part& part : parts) {
    for (at::Tensor& tensor : part.tensors) {
      const int64_t offset = tensor.storage_offset() + part.at / tensor.element_size();
      at::Tensor view = at::empty({0}, tensor.options().device(target.device()));
      view.set_(target, offset, tensor.sizes(), tensor.strides());
      view._set_conj(tensor.is_conj());
      view._set_neg(tensor.is_neg());
      tensor.set_data(view);
    }
    part.source = {};
  }
  storage = std::move(target);
}

void Weight::move_to(at::Device device) {
  at::Tensor target = at::empty({static_cast<int64_t>(size)}, at::TensorOptions(at::kByte).device(device));
  for (const Part& part : parts) target.narrow(0, part.at, part.size).copy_(bytes_of(part.source));
  adopt(target.storage());
}

void WeightSet::add(const at::Tensor& tensor) {
  const auto [found, fresh] = index_.try_emplace(storage_id(tensor), weights_.size());
  if (fresh) {
    Weight& weight = weights_.emplace_back();
    weight.size = tensor.storage().nbytes();
    weight.parts.push_back({tensor.storage(), weight.size, 0, {}});
  }
  auto& tensors = weights_[found->second].parts.front().tensors;
  if (std::ranges::none_of(tensors, [&](const at::Tensor& t) { return t.is_same(tensor); })) tensors.push_back(tensor);
}

void WeightSet::join(const std::vector<at::Tensor>& tensors) {
  std::unordered_set<size_t> members;
  for (const at::Tensor& tensor : tensors) {
    const auto found = index_.find(storage_id(tensor));
    if (found == index_.end() || !members.insert(found->second).second) return;
    const Weight& weight = weights_[found->second];
    if (weight.parts.size() != 1 || weight.size != tensor.nbytes() || !tensor.is_contiguous()) return;
    if (tensor.scalar_type() != tensors.front().scalar_type()) return;
  }
  if (members.empty()) return;
  Weight joined;
  for (const at::Tensor& tensor : tensors) {
    Part& part = joined.parts.emplace_back(std::exchange(weights_[index_[storage_id(tensor)]], {}).parts.front());
    part.at = std::exchange(joined.size, joined.size + part.size);
  }
  weights_[*std::ranges::min_element(members)] = std::move(joined);
}

std::vector<Weight> WeightSet::take() {
  std::erase_if(weights_, [](const Weight& weight) { return weight.parts.empty(); });
  index_.clear();
  return std::exchange(weights_, {});
}

}  // namespace torchmem

// A model's tensors, grouped by storage, and the ways to move them. Nothing here is particular to TorchScript.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <unordered_map>

namespace torchmem {

using StorageId = const c10::StorageImpl*;

inline StorageId storage_id(const at::Tensor& tensor) { return tensor.storage().unsafeGetStorageImpl(); }

// Visits each dense tensor inside a value. It returns false if the value also holds tensors of another kind, or objects
// that may pack some.
bool for_each_tensor(const c10::IValue& value, const std::function<void(const at::Tensor&)>& visit);
// Visits the sparse tensors, COO and CSR, which for_each_tensor leaves out.
void for_each_sparse(const c10::IValue& root, const std::function<void(const at::Tensor&)>& visit);
// Moves one of those in place, so that all who hold it see the change, and gives its size.
size_t move_sparse(const at::Tensor& tensor, at::Device device);

// One storage as it was loaded, with every tensor that views it.
struct Part {
  c10::Storage source;
  size_t size = 0;
  size_t at = 0;  // its place in the Weight
  std::vector<at::Tensor> tensors;
};

// What moves as one storage: a single part, or the parameters of an RNN, which cuDNN wants side by side.
struct Weight {
  // Makes every tensor view `target`. The tensors keep their identity, so whatever holds them follows.
  void adopt(c10::Storage target);
  // Copies the weight into new memory on `device`.
  void move_to(at::Device device);

  std::vector<Part> parts;
  size_t size = 0;
  size_t offset = 0;     // its place in the paged range
  bool table = false;    // see Note [Tables]
  c10::Storage storage;  // empty until adopt
};

// Groups tensors by storage, in the order in which they are added.
class WeightSet {
 public:
  void add(const at::Tensor& tensor);
  // Joins the tensors' weights into one, in the given order, if each tensor fills a storage of its own.
  void join(const std::vector<at::Tensor>& tensors);
  // Gives the weights and leaves the set empty.
  std::vector<Weight> take();

 private:
  std::vector<Weight> weights_;
  std::unordered_map<StorageId, size_t> index_;
};

}  // namespace torchmem

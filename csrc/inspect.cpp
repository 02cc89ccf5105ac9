// Lists a model's tensors by name. It looks at their metadata only, so the weights need not be there.
#include "error.h"
#include "model.h"
#include "values.h"

namespace torchmem {
namespace {

class Inventory {
 public:
  explicit Inventory(const tm_model& model) {
    assigned_ = assigned_attributes(model.module);
    for (const auto& program : model.programs) {
      if (!model.state.empty()) find_writes(Flow(*program->optimised.graph(), model.module._ivalue()), written_);
    }
    for (const Weight& weight : model.paged) paged_.insert(weight.storage.unsafeGetStorageImpl());

    add(model.module._ivalue(), {});
    for (const auto& graph : all_graphs(model.module)) {
      for_each_node(graph->block(), [&](jit::Node* node) {
        if (node->kind() == jit::prim::Constant) add_constant(jit::toIValue(node->output()).value_or(c10::IValue()));
      });
    }
  }

  c10::impl::GenericList rows{c10::AnyType::get()};

 private:
  struct Place {
    std::string name, module;
    int64_t kind = TM_ATTRIBUTE;
    bool assigned = false;

    Place item(const std::string& step) const {
      return {name + step, module, kind == TM_CONSTANT ? TM_CONSTANT : TM_CONTAINED, assigned};
    }
  };

  // The archive does not name constants, so they are numbered as they are met.
  void add_constant(const c10::IValue& value) {
    if (value.isTensor() && !seen_.insert(value.unsafeToTensorImpl()).second) return;
    const size_t before = rows.size();
    add(value, {c10::str("CONSTANTS.c", constants_), "", TM_CONSTANT});
    constants_ += rows.size() > before;
  }

  void add(const c10::IValue& value, const Place& place) {
    if (value.isTensor()) return add_tensor(value.toTensor(), place);
    if (!value.isPtrType() || !seen_.insert(value.internalToPointer()).second) return;
    if (value.isObject()) return add_object(value.toObjectRef(), place);
    size_t index = 0;
    if (value.isList() || value.isTuple()) {
      const c10::ArrayRef<c10::IValue> items =
          value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
      for (const c10::IValue& item : items) add(item, place.item(c10::str("[", index++, "]")));
    } else if (value.isGenericDict()) {
      for (const auto& entry : value.toGenericDict()) {
        // Printing a tensor would read it.
        const std::string key = entry.key().isTensor() ? c10::str("key ", index++) : c10::str(entry.key());
        add(entry.key(), place.item(c10::str(".", key)));
        add(entry.value(), place.item(c10::str("[", key, "]")));
      }
    }
  }

  void add_object(const c10::ivalue::Object& object, const Place& place) {
    const auto type = object.type();
    for (size_t i = 0; i < object.slots().size(); i++) {
      if (object.getSlot(i).isCapsule()) return add_packed(place);
      const std::string& field = type->getAttributeName(i);
      Place slot = place.item(place.name.empty() ? field : "." + field);
      slot.assigned |= assigned_.contains({type.get(), field});
      if (type->is_module()) {
        slot.module = place.name;
        slot.kind = type->is_parameter(i) ? TM_PARAMETER : type->is_buffer(i) ? TM_BUFFER : TM_ATTRIBUTE;
      }
      add(object.getSlot(i), slot);
    }
  }

  void add_tensor(const at::Tensor& tensor, const Place& place) {
    if (!tensor.defined()) return;
    if (!for_each_tensor(tensor, [](const at::Tensor&) {})) return add_packed(place);
    const StorageId id = storage_id(tensor);
    const int64_t number = storages_.try_emplace(id, storages_.size()).first->second;
    rows.push_back(c10::ivalue::Tuple::create(
        {place.name, place.module, place.kind, static_cast<int64_t>(tensor.scalar_type()), tensor.sizes().vec(), number,
         static_cast<int64_t>(id->nbytes()), place.assigned || written_.contains(id), paged_.contains(id),
         reinterpret_cast<int64_t>(id), reinterpret_cast<int64_t>(id->data()), tensor.is_cuda()}));
  }

  void add_packed(const Place& place) {
    rows.push_back(c10::ivalue::Tuple::create({place.name, place.module, int64_t{TM_PACKED}}));
  }

  Assigned assigned_;
  std::unordered_set<StorageId> written_, paged_;
  std::unordered_set<const void*> seen_;
  std::unordered_map<StorageId, int64_t> storages_;
  int64_t constants_ = 0;
};

}  // namespace

TM_EXPORT tm_error* tm_model_inspect(tm_model* model, tm_result** out) {
  return guard([&] {
    tm_lane host(at::kCPU);
    *out = encode(host, Inventory(*model).rows, false).release();
  });
}

}  // namespace torchmem

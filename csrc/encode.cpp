// Writes results as words.
#include <ATen/core/Dict.h>
#include <ATen/core/enum_type.h>
#include <ATen/core/jit_type.h>

#include <bit>
#include <cstring>

#include "cpu_allocator.h"
#include "values.h"

namespace torchmem {
namespace {

class Encoder {
 public:
  Encoder(tm_lane& lane, bool keep, tm_result& out) : lane_(lane), keep_(keep), out_(out) {}

  void value(const c10::IValue& v, int depth) {
    if (depth++ > TM_MAX_DEPTH) throw Error(TM_FAILED, "the result nests deeper than ", int{TM_MAX_DEPTH}, " levels");
    if (v.isTensor() && v.toTensor().defined()) {
      tensor(v.toTensor());
    } else if (v.isNone() || v.isTensor()) {
      words({TM_NONE});
    } else if (v.isBool()) {
      words({TM_BOOL, v.toBool()});
    } else if (v.isInt()) {
      words({TM_INT, v.toInt()});
    } else if (v.isDouble()) {
      words({TM_FLOAT, bits(v.toDouble())});
    } else if (v.isComplexDouble()) {
      words({TM_COMPLEX, bits(v.toComplexDouble().real()), bits(v.toComplexDouble().imag())});
    } else if (v.isString() || v.isDevice()) {
      words({v.isString() ? TM_STRING : TM_DEVICE});
      text(v.isString() ? v.toStringRef() : v.toDevice().str());
    } else if (v.isList()) {
      items(TM_LIST, v.toListRef(), depth);
    } else if (v.isTuple()) {
      const auto& tuple = v.toTupleRef();
      const auto type = tuple.type();
      if (!type->schema()) return items(TM_TUPLE, tuple.elements().asArrayRef(), depth);
      const auto name_of = [&](size_t i) { return type->schema()->arguments()[i].name(); };
      fields(TM_NAMED_TUPLE, *type, tuple.elements().asArrayRef(), name_of, depth);
    } else if (v.isGenericDict()) {
      const auto dict = v.toGenericDict();
      words({TM_DICT, static_cast<int64_t>(dict.size())});
      for (const auto& entry : dict) {
        value(entry.key(), depth);
        value(entry.value(), depth);
      }
    } else if (v.isObject()) {
      const auto type = v.toObjectRef().type();
      fields(TM_OBJECT, *type, v.toObjectRef().slots(), [&](size_t i) { return type->getAttributeName(i); }, depth);
    } else if (v.isEnum()) {
      const auto member = v.toEnumHolder();
      words({TM_ENUM});
      text(member->type()->name()->qualifiedName());
      text(member->name());
      value(member->value(), depth);
    } else if (v.isFuture()) {
      v.toFuture()->waitAndThrow();
      value(v.toFuture()->value(), depth);
    } else {
      throw Error(TM_FAILED, "the result holds a ", v.tagKind(), ", which has no Go form");
    }
  }

 private:
  static int64_t bits(double real) { return std::bit_cast<int64_t>(real); }

  void words(c10::ArrayRef<int64_t> some) { out_.words.insert(out_.words.end(), some.begin(), some.end()); }

  void text(const std::string& s) {
    words({std::ssize(s)});
    const size_t at = out_.words.size();
    out_.words.resize(at + (s.size() + 7) / 8);
    std::memcpy(out_.words.data() + at, s.data(), s.size());
  }

  void items(int64_t tag, c10::ArrayRef<c10::IValue> values, int depth) {
    words({tag, std::ssize(values)});
    for (const auto& item : values) value(item, depth);
  }

  template <class NameOf>
  void fields(int64_t tag, const c10::NamedType& type, c10::ArrayRef<c10::IValue> values, NameOf name_of, int depth) {
    words({tag});
    text(type.name() ? type.name()->qualifiedName() : "");
    words({std::ssize(values)});
    for (size_t i = 0; i < values.size(); i++) {
      text(name_of(i));
      value(values[i], depth);
    }
  }

  void tensor(at::Tensor t) {
    if (t.is_quantized()) t = t.dequantize();
    if (t.layout() != at::kStrided) t = t.to_dense();
    words({keep_ ? TM_HANDLE : TM_TENSOR, static_cast<int64_t>(t.scalar_type()), t.dim()});
    words(t.sizes());
    if (keep_) {
      out_.pointers.push_back(out_.handles.emplace_back(new tm_tensor{std::move(t)}).get());
      return;
    }
    if (t.is_conj() || t.is_neg()) t = t.resolve_conj().resolve_neg();
    t = t.contiguous();
    out_.pointers.push_back(out_.host_tensors.emplace_back(t.is_cpu() ? t : lane_.download(t)).data_ptr());
  }

  tm_lane& lane_;
  const bool keep_;
  tm_result& out_;
};

}  // namespace

std::unique_ptr<tm_result> encode(tm_lane& lane, const c10::IValue& value, bool keep) {
  auto result = std::make_unique<tm_result>();
  result->words.reserve(16);
  Encoder(lane, keep, *result).value(value, 0);
  return result;
}

TM_EXPORT tm_error* tm_result_values(tm_result* result, tm_values* out) {
  for (auto& handle : result->handles) std::ignore = handle.release();
  *out = result->values();
  return nullptr;
}

TM_EXPORT tm_error* tm_result_free(tm_result* result) {
  return guard([&] { delete result; });
}

TM_EXPORT tm_error* tm_tensor_storage(tm_tensor* tensor, uint64_t* id, uint64_t* address, int64_t* bytes) {
  return guard([&] {
    const c10::Storage& storage = tensor->tensor.storage();
    *id = reinterpret_cast<uint64_t>(storage.unsafeGetStorageImpl());
    *address = reinterpret_cast<uint64_t>(storage.data());
    *bytes = storage.nbytes();
  });
}

TM_EXPORT tm_error* tm_tensor_free(tm_tensor* tensor) {
  return guard([&] { delete tensor; });
}

TM_EXPORT tm_error* tm_transfer(tm_lane* lane, const tm_values* value, int32_t keep, tm_result** out) {
  return guard([&] {
    apply_settings(*lane);
    const Scoped<int16_t> uploading(purpose, TM_FOR_ARGUMENT);
    auto result = encode(*lane, decode_value(*lane, *value), keep);
    lane->drain();
    *out = result.release();
  });
}

}  // namespace torchmem

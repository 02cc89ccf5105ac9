// Builds arguments, guided by the types that the schema asks for.
#include <ATen/core/Dict.h>
#include <ATen/core/enum_type.h>
#include <ATen/core/jit_type.h>

#include <bit>

#include "values.h"

namespace torchmem {
namespace {

using c10::IValue;
using c10::TypeKind;

// Go wrote the words and bounded their depth, so only their meaning is checked here.
class Decoder {
 public:
  Decoder(tm_lane& lane, const tm_values& values) : lane_(lane), word_(values.words), pointer_(values.pointers) {}

  int64_t word() { return *word_++; }

  std::string text() {
    const size_t length = word();
    std::string out(reinterpret_cast<const char*>(word_), length);
    word_ += (length + 7) / 8;
    return out;
  }

  IValue value(const c10::TypePtr& type) {
    const int64_t tag = *word_;
    const TypeKind kind = type->kind();
    if (kind == TypeKind::OptionalType && tag != TM_NONE) return value(type->containedType(0));
    if (kind == TypeKind::UnionType) return alternative(type);
    const bool any = kind == TypeKind::AnyType, sequence = tag == TM_LIST || tag == TM_TUPLE;
    word_++;
    if (sequence && (kind == TypeKind::ListType || (any && tag == TM_LIST))) {
      return list(any ? type : type->containedType(0));
    }
    if (sequence && (kind == TypeKind::TupleType || any)) return tuple(type);
    if (tag == TM_DICT && kind == TypeKind::DictType) return dict(type->containedType(0), type->containedType(1));
    if (tag == TM_DICT && any) return dict(type, type);
    if (tag == TM_DICT && (kind == TypeKind::ClassType || kind == TypeKind::TupleType)) return record(type);
    if (sequence || tag == TM_DICT) mismatch(type, tag == TM_DICT ? "a dict" : tag == TM_LIST ? "a list" : "a tuple");
    return convert(leaf(tag), type);
  }

 private:
  [[noreturn]] static void mismatch(const c10::TypePtr& type, const std::string& got) {
    throw Error(TM_BAD_ARGUMENT, "expected ", type->repr_str(), ", got ", got);
  }

  double real() { return std::bit_cast<double>(word()); }

  IValue leaf(int64_t tag) {
    switch (tag) {
      case TM_BOOL:
        return word() != 0;
      case TM_INT:
        return word();
      case TM_FLOAT:
        return real();
      case TM_COMPLEX: {
        const double re = real();
        return c10::complex<double>(re, real());
      }
      case TM_STRING:
        return text();
      case TM_DEVICE:
        return device(text());
      case TM_TENSOR:
      case TM_HANDLE: {
        const auto dtype = static_cast<at::ScalarType>(word());
        const size_t rank = word();
        const at::IntArrayRef sizes(std::exchange(word_, word_ + rank), rank);
        void* data = *pointer_++;
        if (tag == TM_HANDLE) return static_cast<tm_tensor*>(data)->tensor;
        return lane_.upload(data, sizes, dtype);
      }
      default:
        return {};
    }
  }

  static at::Device device(const std::string& name) {
    try {
      return at::Device(name);
    } catch (const c10::Error&) {
      throw Error(TM_BAD_ARGUMENT, "'", name, "' is not a device");
    }
  }

  // Allows the conversions that Python's binding allows.
  static IValue convert(IValue got, const c10::TypePtr& type) {
    const TypeKind kind = type->kind();
    if (kind == TypeKind::TensorType ? got.isTensor() : got.type()->isSubtypeOf(*type)) return got;
    if (kind == TypeKind::FloatType && got.isInt()) return static_cast<double>(got.toInt());
    if (kind == TypeKind::ComplexType && (got.isInt() || got.isDouble())) return got.toScalar().toComplexDouble();
    if (kind == TypeKind::DeviceObjType && got.isString()) return device(got.toStringRef());
    if (auto members = type->cast<c10::EnumType>(); members && !got.isTensor()) {
      for (const bool by_name : {true, false}) {
        for (const auto& [name, value] : members->enumNamesValues()) {
          if (got == (by_name ? IValue(name) : value)) {
            return IValue(c10::make_intrusive<c10::ivalue::EnumHolder>(members, name, value));
          }
        }
      }
      mismatch(type, c10::str(got, ", which is none of its members"));
    }
    mismatch(type, got.isTensor() ? "Tensor" : got.type()->repr_str());
  }

  // An exact match comes first, so that 1 stays an int in Union[float, int].
  IValue alternative(const c10::TypePtr& type) {
    if (*word_ == TM_INT && c10::IntType::get()->isSubtypeOf(*type)) return value(c10::IntType::get());
    const auto start = std::pair(word_, pointer_);
    for (const auto& option : type->containedTypes()) {
      try {
        return value(option);
      } catch (const Error& error) {
        if (error.kind != TM_BAD_ARGUMENT) throw;
        std::tie(word_, pointer_) = start;
      }
    }
    mismatch(type, "a value of none of those types");
  }

  IValue list(const c10::TypePtr& element) {
    c10::impl::GenericList out(element);
    for (int64_t left = word(); left > 0; left--) out.push_back(value(element));
    return out;
  }

  IValue dict(const c10::TypePtr& key_type, const c10::TypePtr& value_type) {
    c10::impl::GenericDict out(key_type, value_type);
    for (int64_t left = word(); left > 0; left--) {
      IValue key = value(key_type);
      out.insert_or_assign(std::move(key), value(value_type));
    }
    return out;
  }

  static IValue make_tuple(std::vector<IValue> items, const c10::TypePtr& type) {
    auto named = type->cast<c10::TupleType>();
    if (named && named->schema()) return c10::ivalue::Tuple::createNamed(std::move(items), named);
    return c10::ivalue::Tuple::create(std::move(items));
  }

  IValue tuple(const c10::TypePtr& type) {
    const size_t count = word();
    const bool any = type->kind() == TypeKind::AnyType;
    if (!any && count != type->containedTypes().size()) mismatch(type, c10::str(count, " items"));
    std::vector<IValue> items;
    for (size_t i = 0; i < count; i++) items.push_back(value(any ? type : type->containedType(i)));
    return make_tuple(std::move(items), type);
  }

  // Fills a named tuple or a class instance from a dict of its fields.
  IValue record(const c10::TypePtr& type) {
    std::vector<std::string> names;
    auto object_type = type->cast<c10::ClassType>();
    if (object_type) {
      for (size_t i = 0; i < object_type->numAttributes(); i++) names.push_back(object_type->getAttributeName(i));
    } else if (const auto& schema = type->expectRef<c10::TupleType>().schema()) {
      for (const auto& field : schema->arguments()) names.push_back(field.name());
    } else {
      mismatch(type, "a dict");
    }
    const size_t count = word();
    if (count != names.size()) mismatch(type, c10::str(count, " fields instead of ", c10::Join(", ", names)));
    std::vector<IValue> items(count);
    for (size_t i = 0; i < count; i++) {
      const std::string name = value(c10::StringType::get()).toStringRef();
      const size_t at = std::ranges::find(names, name) - names.begin();
      if (at == count || name.empty()) mismatch(type, c10::str("an unknown or repeated field '", name, "'"));
      names[at].clear();
      items[at] = value(type->containedType(at));
    }
    if (!object_type) return make_tuple(std::move(items), type);
    auto object = c10::ivalue::Object::create(c10::StrongTypePtr(object_type->compilation_unit(), type), count);
    for (size_t i = 0; i < count; i++) object->setSlot(i, std::move(items[i]));
    return object;
  }

  tm_lane& lane_;
  const int64_t* word_;
  void* const* pointer_;
};

}  // namespace

std::vector<IValue> decode_arguments(tm_lane& lane, const c10::FunctionSchema& schema, IValue self,
                                     const tm_values& arguments) {
  const auto& parameters = schema.arguments();
  std::vector<IValue> stack(parameters.size());
  c10::SmallVector<bool, 16> given(parameters.size(), false);
  stack[0] = std::move(self);
  Decoder in(lane, arguments);
  const size_t count = in.word();
  for (size_t i = 0, position = 1; i < count; i++) {
    const std::string name = in.text();
    const size_t at = name.empty() ? position++ : schema.argumentIndexWithName(name).value_or(0);
    if (at == 0) throw Error(TM_BAD_ARGUMENT, "there is no argument named '", name, "'");
    if (at >= parameters.size()) throw Error(TM_BAD_ARGUMENT, "got ", count, " arguments, which is too many");
    const auto& parameter = parameters[at];
    if (std::exchange(given[at], true))
      throw Error(TM_BAD_ARGUMENT, "argument '", parameter.name(), "' is given twice");
    try {
      stack[at] = in.value(parameter.type());
    } catch (const Error& error) {
      throw Error(error.kind, "argument '", parameter.name(), "': ", error.what());
    }
  }
  for (size_t at = 1; at < parameters.size(); at++) {
    if (given[at]) continue;
    const auto& fallback = parameters[at].default_value();
    if (!fallback) throw Error(TM_BAD_ARGUMENT, "argument '", parameters[at].name(), "' is missing");
    stack[at] = fallback->deepcopy();
  }
  return stack;
}

IValue decode_value(tm_lane& lane, const tm_values& value) { return Decoder(lane, value).value(c10::AnyType::get()); }

}  // namespace torchmem

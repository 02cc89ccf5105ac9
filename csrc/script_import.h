// Compiles the code of a TorchScript archive. script_read.cpp drives these.
#pragma once

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/source_range_serialization.h>

#include <mutex>

#include "script.h"

namespace torchmem {

using Zip = caffe2::serialize::PyTorchStreamReader;

// ---- script_origins.cpp ----

// A .debug_pkl record, which says where in Python each part of one file of code came from.
class Origins final : public jit::SourceRangeUnpickler {
 public:
  // Takes room for the record from the CPU allocator, so that it counts as the rest of this thread's load does.
  Origins(std::shared_ptr<Zip> zip, std::string name);

  // Reads the record, if that is still to do. The archive may then be closed.
  void fetch();
  std::optional<jit::SourceRange> findSourceRangeThatGenerated(const jit::SourceRange& range) override;

 private:
  std::mutex mutex_;
  std::shared_ptr<Zip> zip_;  // NULL once fetched
  const std::string name_;
  const size_t size_;
  const at::DataPtr pickle_;
  std::optional<jit::SourceRangeRecords> ranges_;
};

// ---- script_twins.cpp ----

// See Note [Twins].
class Twins {
 public:
  using Resolve = std::function<c10::TypePtr(const c10::QualifiedName&)>;

  Twins(std::shared_ptr<jit::CompilationUnit> unit, Resolve resolve)
      : unit_(std::move(unit)), resolve_(std::move(resolve)) {}

  // Defines the file's class as a copy of an earlier one. If it gives false, the file must be compiled.
  bool define(const std::string& qualifier, const std::shared_ptr<jit::Source>& source);

 private:
  struct Class {
    c10::QualifiedName name;
    std::shared_ptr<jit::Source> source;
    std::vector<size_t> name_ends;       // in the source, of each name of a class
    std::vector<c10::TypePtr> children;  // the attributes' classes, in order
  };

  void copy(const c10::ClassType& compiled, const Class& original, const Class& twin);

  const std::shared_ptr<jit::CompilationUnit> unit_;
  const Resolve resolve_;
  std::unordered_map<std::string, Class> originals_;      // by text and children's faces
  std::unordered_map<std::string, size_t> face_numbers_;  // by face
  std::unordered_map<c10::QualifiedName, size_t> faces_;  // by class
};

}  // namespace torchmem

// Decodes debug records when an error or a site first asks for one. libtorch does not export its own decoder.
#include <c10/core/CPUAllocator.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include "script_import.h"

namespace torchmem {
namespace {

const c10::IValue& item(const c10::IValue& tuple, size_t index) { return tuple.toTupleRef().elements().at(index); }

// A source is (text, file name, first line). With a table of strings, the text is a list of indices and the name is
// one.
std::shared_ptr<jit::Source> decode_source(const c10::IValue& source,
                                           const std::vector<std::shared_ptr<std::string>>& table) {
  const size_t first_line = item(source, 2).toInt();
  if (table.empty()) {
    return std::make_shared<jit::Source>(item(source, 0).toStringRef(), item(source, 1).toOptional<std::string>(),
                                         first_line);
  }
  std::vector<std::shared_ptr<std::string>> owners;
  std::vector<std::string_view> pieces;
  for (const c10::IValue& index : item(source, 0).toListRef())
    pieces.push_back(*owners.emplace_back(table.at(index.toInt())));
  return std::make_shared<jit::Source>(jit::StringCordView(std::move(pieces), std::move(owners)),
                                       *table.at(item(source, 1).toInt()), first_line);
}

// The record is rows, or (format, table of strings, rows). A row is (offset in the code, (source, start, end), ...).
jit::SourceRangeRecords decode_ranges(std::string_view pickle) {
  const c10::IValue record = jit::unpickle(pickle.data(), pickle.size());
  const bool tabled = item(record, 0).isString() && item(record, 0).toStringRef() == jit::kFormatWithStringTable;
  std::vector<std::shared_ptr<std::string>> table;
  if (tabled) {
    for (const auto& text : item(record, 1).toTupleRef().elements())
      table.push_back(std::make_shared<std::string>(text.toStringRef()));
  }
  jit::SourceRangeRecords ranges;
  std::unordered_map<const c10::ivalue::Tuple*, std::shared_ptr<jit::Source>> sources;
  for (const c10::IValue& row : (tabled ? item(record, 2) : record).toTupleRef().elements()) {
    const c10::IValue& range = item(row, 1);
    auto& source = sources[&item(range, 0).toTupleRef()];
    if (!source) source = decode_source(item(range, 0), table);
    ranges.emplace_back(item(row, 0).toInt(), jit::SourceRange(source, item(range, 1).toInt(), item(range, 2).toInt()));
  }
  return ranges;
}

}  // namespace

Origins::Origins(std::shared_ptr<Zip> zip, std::string name)
    : zip_(std::move(zip)),
      name_(std::move(name)),
      size_(zip_->getRecordSize(name_)),
      pickle_(c10::GetCPUAllocator()->allocate(size_)) {}

void Origins::fetch() {
  std::lock_guard lock(mutex_);
  if (const auto zip = std::exchange(zip_, nullptr)) zip->getRecord(name_, pickle_.get(), size_);
}

std::optional<jit::SourceRange> Origins::findSourceRangeThatGenerated(const jit::SourceRange& range) {
  fetch();
  std::lock_guard lock(mutex_);
  if (!ranges_) ranges_ = decode_ranges({static_cast<const char*>(pickle_.get()), size_});
  const auto after = std::ranges::upper_bound(*ranges_, range.start(), {}, &jit::TaggedRange::bytes);
  return after == ranges_->begin() ? std::nullopt : std::optional(std::prev(after)->range);
}

}  // namespace torchmem

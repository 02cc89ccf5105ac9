// Note [Deferred records]
// libtorch reads each storage into a buffer of its own, so a load would cost the model's size again, on one thread, and
// with no CRC check. It reads an uncompressed record with a single call, straight into the buffer that it has just
// allocated. Skipping that call leaves the pages untouched and tells us which record the storage stands for. Go defers
// only records whose bytes the load cannot look at.
#include <caffe2/serialize/read_adapter_interface.h>
#include <torch/csrc/jit/operator_upgraders/upgraders_entry.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/import_read.h>
#include <torch/csrc/jit/serialization/import_source.h>
#include <unistd.h>

#include "cpu_allocator.h"
#include "script_import.h"

namespace torchmem {
namespace {

class FileReader final : public caffe2::serialize::ReadAdapterInterface {
 public:
  FileReader(int fd, size_t size, std::span<const tm_record> deferred, std::unordered_map<const void*, int64_t>& unread)
      : fd_(fd), size_(size), deferred_(deferred), unread_(unread) {}

  size_t size() const override { return size_; }

  size_t read(uint64_t position, void* buffer, size_t count, const char* /*what*/) const override {
    const auto record = std::ranges::lower_bound(deferred_, static_cast<int64_t>(position), {}, &tm_record::offset);
    if (buffer == cpu_latest && record != deferred_.end() && std::cmp_equal(record->offset, position) &&
        std::cmp_equal(record->size, count)) {
      unread_[buffer] = record - deferred_.begin();
      return count;
    }
    size_t done = 0;
    while (done < count) {
      const ssize_t got = pread(fd_, static_cast<char*>(buffer) + done, count - done, position + done);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) break;
      done += got;
    }
    return done;
  }

 private:
  const int fd_;
  const size_t size_;
  const std::span<const tm_record> deferred_;
  std::unordered_map<const void*, int64_t>& unread_;
};

// Does what jit::load does, from the parts that libtorch exports, but compiles each distinct class only once.
class Importer {
 public:
  explicit Importer(std::shared_ptr<Zip> zip)
      : zip_(std::move(zip)),
        compiler_(
            unit_, &constants_, [this](const std::string& qualifier) { return open(qualifier); }, zip_->version()),
        twins_(unit_, [this](const c10::QualifiedName& name) { return resolve(name); }) {}

  jit::Module load() {
    jit::populate_upgraders_graph_map();
    constants_ = unpickle("constants").toTupleRef().elements().vec();
    return jit::Module(unpickle("data").toObject());
  }

  std::vector<std::shared_ptr<Origins>> origins;

 private:
  c10::IValue unpickle(const std::string& name) {
    const auto find = [this](const c10::QualifiedName& type) { return c10::StrongTypePtr(unit_, resolve(type)); };
    return jit::readArchiveAndTensors(name, "", "", find, jit::ObjLoaderFunc, at::Device(at::kCPU), *zip_, nullptr);
  }

  c10::TypePtr resolve(const c10::QualifiedName& name) {
    if (auto known = unit_->get_type(name)) return known;
    return compiler_.loadType(name);
  }

  // Gives the file that the compiler asks for, or NULL if there is nothing to compile.
  std::shared_ptr<jit::Source> open(const std::string& qualifier) {
    std::string path = "code/" + qualifier;
    std::ranges::replace(path, '.', '/');
    path += ".py";
    if (!zip_->hasRecord(path)) return nullptr;
    std::shared_ptr<Origins> debug;
    if (const std::string name = path + ".debug_pkl"; zip_->hasRecord(name)) {
      debug = origins.emplace_back(std::make_shared<Origins>(zip_, name));
    }
    const auto [code, size] = zip_->getRecord(path);
    auto source = std::make_shared<jit::Source>(std::string_view(static_cast<const char*>(code.get()), size), path,
                                                /*starting_line_no=*/1, debug);
    return twins_.define(qualifier, source) ? nullptr : source;
  }

  const std::shared_ptr<Zip> zip_;
  const std::shared_ptr<jit::CompilationUnit> unit_ = std::make_shared<jit::CompilationUnit>();
  std::vector<c10::IValue> constants_;
  const jit::SourceImporter compiler_;
  Twins twins_;
};

// Quantised convolutions once took stride, padding, dilation and groups, which their packed weights now hold. jit::load
// drops them too, but parses its patterns again for every method, which is a quarter of its time.
void upgrade_convolution(jit::Node* node) {
  static const std::set<std::string_view> kinds = {"quantized::conv2d", "quantized::conv2d_relu", "quantized::conv3d",
                                                   "quantized::conv3d_relu"};
  if (node->inputs().size() != 8 || !kinds.contains(node->kind().toQualString())) return;
  while (node->inputs().size() > 4) node->removeInput(2);
}

}  // namespace

Read read_module(int fd, size_t size, std::span<const tm_record> deferred,
                 std::unordered_map<const void*, int64_t>& unread) {
  Importer importer(std::make_shared<Zip>(std::make_shared<FileReader>(fd, size, deferred, unread)));
  const jit::Module module = importer.load();
  auto finished = std::async(std::launch::async | std::launch::deferred, [all = std::move(importer.origins)] {
    for (const auto& origins : all) origins->fetch();
  });
  for (const auto& graph : all_graphs(module)) for_each_node(graph->block(), upgrade_convolution);
  for (jit::Module part : module.modules()) {
    if (part.type()->hasAttribute("training")) part.setattr("training", false);  // a frozen module has none
  }
  return {module, std::move(finished)};
}

}  // namespace torchmem

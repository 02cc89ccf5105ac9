// Note [Twins]
// Tracing gives every layer a class of its own, in a file of its own, and compiling those is most of a load. Nine in
// ten differ from an earlier file only in the names of classes, so their graphs are copied instead, and given the types
// and source ranges that compiling would give. The text alone does not settle the graph, since the compiler also looks
// at the attributes' classes. It sees only their faces: all but the bodies of their methods. So twins have one text
// and children with the same faces. Whatever is not laid out as the tracer's classes are goes to the compiler.
#include <torch/csrc/jit/api/function_impl.h>

#include "script_import.h"

namespace torchmem {
namespace {

constexpr std::string_view kRoot = "__torch__", kMangled = ".___torch_mangle_";

// A file of code with the names of classes cut out.
struct Outline {
  std::string name, text, face;
  std::vector<size_t> name_ends;
  std::vector<std::string> children;
};

bool is_dotted_name(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char c) { return std::isalnum(c) || c == '_' || c == '.'; });
}

// The file must hold one module without hooks, and name classes only as the type of an attribute or of `self`.
std::optional<Outline> outline_of(const std::string& qualifier, std::string_view code) {
  constexpr std::string_view kOpening = "class ", kClosing = "(Module):";
  const std::string_view heading = code.substr(0, code.find('\n'));
  if (!heading.starts_with(kOpening) || !heading.ends_with(kClosing)) return std::nullopt;
  Outline outline;
  outline.name = qualifier + ".";
  outline.name += heading.substr(kOpening.size(), heading.size() - kOpening.size() - kClosing.size());
  outline.text = outline.face = qualifier.substr(0, qualifier.find(kMangled)).append(heading);

  enum { kAttributes, kSignature, kBody } within = kAttributes;
  for (size_t start = heading.size() + 1, end; start < code.size(); start = end + 1) {
    end = std::min(code.find('\n', start), code.size());
    std::string_view line = code.substr(start, end - start), rest;
    const bool opens_method = line.starts_with("  def ");
    if (opens_method) within = kSignature;
    if (!line.starts_with(within == kBody ? "    " : "  ") || line.starts_with("  __forward_")) return std::nullopt;
    if (line.find('#') != line.npos) return std::nullopt;  // a comment could pass for code
    const bool seen_outside = within != kBody;
    if (within == kSignature && line.ends_with(':')) {
      if (line.find(") -> ") == line.npos) return std::nullopt;  // the body would decide the result's type
      within = kBody;
    }
    if (const size_t at = line.find(kRoot); at != line.npos) {
      std::string_view name = line.substr(at);
      line = line.substr(0, at);
      if (opens_method && line.ends_with("(self: ") && name.starts_with(outline.name)) {
        rest = name.substr(outline.name.size());
        if (!(rest == "," || rest.starts_with(')')) || rest.find(kRoot) != rest.npos) return std::nullopt;
      } else if (within == kAttributes && (line.ends_with(" : ") || line.ends_with("\"] = ")) && is_dotted_name(name) &&
                 !name.starts_with("__torch__.torch.classes.")) {
        outline.children.emplace_back(name);
      } else {
        return std::nullopt;
      }
      outline.name_ends.push_back(end - rest.size());
      outline.text += '@';
    }
    outline.text.append(line).append(rest) += '\n';
    if (seen_outside) outline.face.append(line).append(rest) += '\n';
  }
  return outline;
}

bool gets_object(const jit::Node* node) {
  return node->kind() == jit::prim::GetAttr && node->output()->type()->kind() == c10::TypeKind::ClassType;
}

// True if the method's objects are only asked for attributes and called, so that no other value has their types.
bool can_copy(jit::Function* method) {
  const auto plain = [](const jit::Value* object) {
    return std::ranges::all_of(object->uses(), [](const jit::Use& use) {
      return use.user->kind() == jit::prim::GetAttr || (use.user->kind() == jit::prim::CallMethod && use.offset == 0);
    });
  };
  const auto graph = jit::toGraphFunction(*method).graph();
  bool can = plain(graph->inputs()[0]);
  for_each_node(graph->block(), [&](const jit::Node* node) {
    can &=
        !node->callstack() && !node->hasAttribute(jit::attr::Subgraph) && (!gets_object(node) || plain(node->output()));
  });
  return can;
}

}  // namespace

bool Twins::define(const std::string& qualifier, const std::shared_ptr<jit::Source>& source) {
  // The compiler opens other files on its way to a longer name, when their classes may not be wanted.
  if (qualifier.find(kMangled) == qualifier.npos || source->size() == 0) return false;
  auto outline = outline_of(qualifier, source->text_str().piece(0));
  if (!outline) return false;

  Class twin{outline->name, source, std::move(outline->name_ends), {}};
  std::string children;
  for (const std::string& child : outline->children) {
    const c10::QualifiedName name(child);
    twin.children.push_back(resolve_(name));
    const auto face = faces_.find(name);
    children += (face == faces_.end() ? child : std::to_string(face->second)) + ' ';
  }
  faces_[twin.name] = face_numbers_.try_emplace(outline->face + children, face_numbers_.size()).first->second;

  const auto [original, fresh] = originals_.try_emplace(outline->text + children, twin);
  const auto compiled = fresh ? nullptr : unit_->get_class(original->second.name);
  if (!compiled || !std::ranges::all_of(compiled->methods(), can_copy)) return false;
  copy(*compiled, original->second, twin);
  return true;
}

void Twins::copy(const c10::ClassType& compiled, const Class& original, const Class& twin) {
  const auto type = c10::ClassType::create(twin.name, unit_, /*is_module=*/true);
  size_t child = 0;
  for (size_t i = 0; i < compiled.numAttributes(); i++) {
    c10::TypePtr held = compiled.getAttribute(i);
    if (child < original.children.size() && held == original.children[child]) held = twin.children[child++];
    type->addAttribute(compiled.getAttributeName(i), std::move(held), compiled.is_parameter(i), compiled.is_buffer(i));
  }
  for (size_t i = 0; i < compiled.numConstants(); i++)
    type->addConstant(compiled.getConstantName(i), compiled.getConstant(i));
  unit_->register_type(type);

  const auto shifted = [&](size_t offset) {
    const size_t names = std::ranges::upper_bound(original.name_ends, offset) - original.name_ends.begin();
    return names == 0 ? offset : offset - original.name_ends[names - 1] + twin.name_ends[names - 1];
  };
  for (jit::Function* method : compiled.methods()) {
    const auto graph = jit::toGraphFunction(*method).graph()->copy();
    graph->inputs()[0]->setType(type);
    for_each_node(graph->block(), [&](jit::Node* node) {
      if (gets_object(node)) {
        node->output()->setType(
            node->input()->type()->expectRef<c10::ClassType>().getAttribute(node->s(jit::attr::name)));
      }
      if (const jit::SourceRange range = node->sourceRange(); range.source() == original.source) {
        node->setSourceRange({twin.source, shifted(range.start()), shifted(range.end())});
      }
    });
    std::vector<c10::Argument> arguments = method->getSchema().arguments();
    arguments[0] = arguments[0].cloneWithType(type);
    jit::Function* copied = unit_->create_function(c10::QualifiedName(twin.name, method->name()), graph);
    copied->setSchema(method->getSchema().cloneWithArguments(std::move(arguments)));
    type->addMethod(copied);
  }
}

}  // namespace torchmem

// Note [Epilogues]
// After a convolution, libtorch makes a pass over the result for each of its bias, a batch norm, a residual and an
// activation. One kernel can do them all in place, with the same bits. Whether it may is known only from the tensors,
// so the steps stay in the graph as the other branch:
//
//   x = conv2d(input, weight, None)
//   y = x if torchmem::epilogue(x, bias, ...) else relu(batch_norm(x) + residual)
//
// cuDNN leaves a bias to libtorch, which adds it afterwards. So the operator does the same if it declines the rest.
#include <torch/csrc/jit/runtime/custom_operator.h>

#include "call.h"

namespace torchmem {
namespace {

void run_epilogue(jit::Stack& stack) {
  Epilogue e;
  jit::pop(stack, e.values, e.bias, e.mean, e.variance, e.scale, e.shift, e.epsilon, e.residual, e.hardswish, e.low,
           e.high);
  const bool fused = running_call->lane.fuse(e);
  if (!fused && e.bias) e.values.add_(e.bias->reshape({-1, 1, 1}));
  stack.emplace_back(fused);
}

const jit::RegisterOperators epilogue_operator({jit::Operator(
    "torchmem::epilogue(Tensor values, Tensor? bias, Tensor? mean, Tensor? variance, Tensor? scale, Tensor? shift, "
    "float epsilon, Tensor? residual, bool hardswish, float low, float high) -> bool",
    run_epilogue, c10::AliasAnalysisKind::CONSERVATIVE)});

bool is_one_of(const jit::Node* node, std::initializer_list<c10::Symbol> kinds) {
  return std::ranges::find(kinds, node->kind()) != kinds.end() && node->maybeSchema() && !parameter(node, "out");
}

// Gives the argument if it is a constant number or flag, and otherwise NaN.
double number(const jit::Node* node, std::string_view name) {
  const auto value = constant_argument(node, name);
  return value && (value->isDouble() || value->isInt() || value->isBool()) ? value->toScalar().toDouble() : NAN;
}

// The steps that follow one convolution. Nothing else sees their results, so they can all move to the place of the
// last.
class Steps {
 public:
  Steps(const Flow& flow, jit::Node* convolution, bool on_cudnn) : flow_(flow), convolution_(convolution) {
    const at::Tensor weight = weight_for(convolution, "weight");
    if (!weight.defined() || weight.dim() != 4 || number(convolution, "transposed") == 1) return;
    const at::Tensor bias = weight_for(convolution, "bias");
    takes_bias_ = on_cudnn && bias.defined() && bias.dim() == 1 && bias.size(0) == weight.size(0) &&
                  number(convolution, "groups") == 1 &&
                  (!parameter(convolution, "cudnn_enabled") || number(convolution, "cudnn_enabled") == 1);
    take_norm();
    if (!takes_bias_ && !norm_) return;
    take_residual();
    take_activation();
  }

  void gather() {
    if (!takes_bias_ && !norm_) return;
    jit::Graph& graph = flow_.graph;
    jit::Value *const values = convolution_->output(), *const result = last()->output();
    const jit::WithInsertPoint before(nodes_.empty() ? convolution_->next() : last());
    jit::Value* const none = graph.insertConstant(c10::IValue());
    const auto of_norm = [&](const char* name) { return norm_ ? norm_->namedInput(name) : none; };
    jit::Node* offer = graph.insertNode(
        graph.create(c10::Symbol::fromQualString("torchmem::epilogue"),
                     {values, takes_bias_ ? convolution_->namedInput("bias") : none, of_norm("running_mean"),
                      of_norm("running_var"), of_norm("weight"), of_norm("bias"),
                      graph.insertConstant(norm_ ? number(norm_, "eps") : 0.0), residual_ ? residual_ : none,
                      graph.insertConstant(swishes_), graph.insertConstant(low_), graph.insertConstant(high_)}));
    offer->copyMetadata(convolution_)->output()->setType(c10::BoolType::get());
    if (takes_bias_) {
      none->node()->moveBefore(convolution_);
      convolution_->replaceInput(*parameter(convolution_, "bias"), none);
    }
    if (nodes_.empty()) return;

    jit::Node* choice = graph.insertNode(graph.create(jit::prim::If, {offer->output()}));
    result->replaceAllUsesWith(choice->output()->setType(result->type()));
    choice->addBlock()->registerOutput(values);
    jit::Block* declined = choice->addBlock();
    for (jit::Node* node : nodes_) node->moveBefore(declined->return_node());
    declined->registerOutput(result);
  }

 private:
  // Gives the argument if it is a float32 weight of the model.
  at::Tensor weight_for(const jit::Node* node, const char* name) const {
    const c10::IValue* root = flow_.root(node->namedInput(name));
    return root && root->isTensor() && root->toTensor().scalar_type() == at::kFloat ? root->toTensor() : at::Tensor();
  }

  jit::Node* last() const { return nodes_.empty() ? convolution_ : nodes_.back(); }

  // Gives the one use of the result so far, if it is by such an operator. A scripted batch norm also checks the rank.
  std::optional<jit::Use> next(std::initializer_list<c10::Symbol> kinds) const {
    jit::use_list uses = last()->output()->uses();
    if (nodes_.empty()) std::erase_if(uses, [](const jit::Use& use) { return use.user->kind() == jit::aten::dim; });
    if (uses.size() != 1 || uses[0].user->owningBlock() != last()->owningBlock() || !is_one_of(uses[0].user, kinds))
      return {};
    return uses[0];
  }

  void take_norm() {
    const auto use = next({jit::aten::batch_norm});
    if (!use || number(use->user, "training") != 0 || number(use->user, "cudnn_enabled") != 1 ||
        !(number(use->user, "eps") > 0))
      return;
    for (const char* name : {"weight", "bias", "running_mean", "running_var"}) {
      if (!weight_for(use->user, name).defined()) return;
    }
    nodes_.push_back(norm_ = use->user);
  }

  void take_residual() {
    const auto use = next({jit::aten::add, jit::aten::add_});
    if (!use || number(use->user, "alpha") != 1 || use->offset > (use->user->kind() == jit::aten::add ? 1 : 0)) return;
    jit::Value* other = use->user->input(1 - use->offset);
    if (!other->type()->isSubtypeOf(*c10::TensorType::get())) return;
    residual_ = other;
    nodes_.push_back(use->user);
  }

  void take_activation() {
    using namespace jit::aten;
    const auto use = next({relu, relu_, relu6, relu6_, hardtanh, hardtanh_, hardswish, hardswish_});
    if (!use) return;
    jit::Node* const node = use->user;
    for (jit::Node* between = last()->next(); residual_ && between != node; between = between->next()) {
      if (between->kind() != jit::prim::Constant && between->kind() != jit::prim::GetAttr)
        return;  // it could change the residual
    }
    if (is_one_of(node, {hardtanh, hardtanh_})) {
      if (!(number(node, "min_val") <= number(node, "max_val"))) return;
      low_ = number(node, "min_val"), high_ = number(node, "max_val");
    } else if (!(swishes_ = is_one_of(node, {hardswish, hardswish_}))) {
      low_ = 0, high_ = is_one_of(node, {relu6, relu6_}) ? 6 : INFINITY;
    }
    nodes_.push_back(node);
  }

  const Flow& flow_;
  jit::Node* const convolution_;
  std::vector<jit::Node*> nodes_;
  bool takes_bias_ = false, swishes_ = false;
  jit::Node* norm_ = nullptr;
  jit::Value* residual_ = nullptr;
  double low_ = -INFINITY, high_ = INFINITY;
};

}  // namespace

void gather_epilogues(const Flow& flow, bool on_cudnn) {
  std::vector<jit::Node*> convolutions;
  for_each_node(flow.graph.block(), [&](jit::Node* node) {
    if (node->owningGraph() == &flow.graph && is_one_of(node, {jit::aten::conv2d, jit::aten::_convolution}))
      convolutions.push_back(node);
  });
  for (jit::Node* convolution : convolutions) Steps(flow, convolution, on_cudnn).gather();
}

}  // namespace torchmem

#include "muster/kernels/fusion/elementwise_chain.h"

#include <algorithm>
#include <utility>

#include "absl/container/fixed_array.h"

namespace muster::internal {
namespace {

template <typename Op>
bool KeepsFloat32(const Op* op) {
  return op != nullptr && op->loops[DType::kFloat32].result == DType::kFloat32;
}

absl::Status Malformed() { return InvalidArgument("the chain of elementwise ops is malformed"); }

}  // namespace

int Chain::Arity(std::string_view op) {
  if (KeepsFloat32(FindBinaryOp(op))) return 2;
  return KeepsFloat32(FindUnaryOp(op)) ? 1 : 0;
}

absl::StatusOr<Chain> Chain::Read(NodeInfo& node, int num_operands) {
  return Make(num_operands, node.Get<std::vector<std::string>>(kOpsAttr),
              node.Get<std::vector<std::string>>(kNodesAttr),
              node.Get<std::vector<int>>(kReadsAttr));
}

absl::StatusOr<Chain> Chain::Make(int num_operands, std::span<const std::string> ops,
                                  std::span<const std::string> nodes, std::span<const int> reads) {
  if (num_operands < 1 || num_operands > kMaxOperands || ops.empty() || ops.size() > kMaxSteps ||
      nodes.size() != ops.size()) {
    return Malformed();
  }
  Chain chain;
  chain.num_operands_ = num_operands;
  chain.last_readers_.assign(num_operands + ops.size(), -1);
  for (int step = 0; step < std::ssize(ops); ++step) {
    const int arity = Arity(ops[step]);
    if (arity == 0 || arity > std::ssize(reads)) return Malformed();
    for (const int value : reads.first(arity)) {
      if (value < 0 || value >= num_operands + step) return Malformed();
      chain.last_readers_[value] = step;
    }
    chain.steps_.push_back({ops[step], nodes[step], FindUnaryOp(ops[step]), FindBinaryOp(ops[step]),
                            reads[0], reads[arity - 1]});
    reads = reads.subspan(arity);
  }
  if (!reads.empty() || std::ranges::count(chain.last_readers_, -1) != 1) return Malformed();
  return chain;
}

absl::StatusOr<Chain> Chain::AppliedToTarget(const std::string& op, const std::string& node) const {
  std::vector<std::string> ops;
  std::vector<std::string> nodes;
  std::vector<int> reads;
  for (const Step& step : steps_) {
    ops.push_back(step.op);
    nodes.push_back(step.node);
    reads.push_back(step.x + 1);
    if (step.binary != nullptr) reads.push_back(step.y + 1);
  }
  ops.push_back(op);
  nodes.push_back(node);
  reads.push_back(0);
  reads.push_back(static_cast<int>(last_readers_.size()));
  return Make(num_operands_ + 1, ops, nodes, reads);
}

absl::StatusOr<Tensor> Chain::RunUnfused(std::span<Tensor> operands) const {
  absl::FixedArray<Tensor, kMaxSteps> results(steps_.size());
  for (int index = 0; index < std::ssize(steps_); ++index) {
    const Step& step = steps_[index];
    const auto read = [&](int value, bool may_take) {
      Tensor& tensor = value < num_operands_ ? operands[value] : results[value - num_operands_];
      return may_take && last_readers_[value] == index ? std::move(tensor) : Tensor(tensor);
    };
    Tensor x = read(step.x, step.unary != nullptr || step.x != step.y);
    absl::StatusOr<Tensor> result = step.unary != nullptr
                                        ? Apply(*step.unary, std::move(x))
                                        : Apply(*step.binary, std::move(x), read(step.y, true));
    if (!result.ok()) return Annotate(result.status(), step.op, " node ", Quote(step.node));
    results[index] = *std::move(result);
  }
  return std::move(results.back());
}

}  // namespace muster::internal

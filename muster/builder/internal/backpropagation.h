// Reverse mode over a list of operations: those of a whole expression, or of one body.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "muster/builder/internal/operation.h"

namespace muster::internal {

using WireSet = std::set<Wire::Key>;

// Adds the outputs of `steps` that change with a wire in `varying`, as far as a gradient can tell.
WireSet FindVarying(std::span<const OperationPtr> steps, WireSet varying);

class Backpropagation {
 public:
  // For operations that the open body can see.
  explicit Backpropagation(WireSet varying) : varying_(std::move(varying)) {}

  // For those of a closed body, with what stands for each of their wires in the open one.
  Backpropagation(WireSet varying, std::map<Wire::Key, Expr> values)
      : varying_(std::move(varying)), values_(std::move(values)) {}

  void Accumulate(const Wire& wire, const Expr& gradient);

  // Passes the accumulated gradients back through the steps, which are in order.
  absl::Status Run(std::span<const OperationPtr> steps);

  // Zeros if none has reached the wire.
  Expr GradientOf(const Wire& wire) const;

 private:
  std::vector<Expr> ValuesOf(std::span<const Wire> wires) const;
  absl::Status PassBack(const OperationPtr& step);
  absl::Status PassThroughRule(const OperationPtr& step, const Expr& gradient);
  absl::Status PassThroughBodies(const OperationPtr& step);

  WireSet varying_;
  std::optional<std::map<Wire::Key, Expr>> values_;
  std::map<Wire::Key, Expr> gradients_;
};

}  // namespace muster::internal

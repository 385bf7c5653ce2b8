// The user's functions in dataset ops, and the stage that maps one over a dataset.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "muster/base/support/mix.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/plan.h"
#include "muster/kernels/data/stage.h"

namespace muster::internal {

// A compiled function with the tensors that it captured, which follow its other arguments.
struct StageFunction {
  std::shared_ptr<const Plan> plan;
  std::vector<Tensor> captured;
  // Its nodes' names start from this, so their draws do not depend on which node reads the dataset.
  uint64_t node = 0;

  // Replaces the arguments with the results. They are moved, so it can work in place.
  absl::Status Call(RunContext& run, std::vector<Tensor>& tensors) const;

  // For a function whose one result is a scalar of this dtype.
  absl::StatusOr<Tensor> CallForScalar(RunContext& run, std::vector<Tensor> arguments, DType dtype,
                                       std::string_view what) const;
};

// A function of a node, before its captured tensors are known.
class UnboundFunction {
 public:
  // Attribute `function` names it, and attribute `captured_types` lists the node's inputs that it
  // captures, which start at `first_input`.
  static absl::StatusOr<UnboundFunction> Load(NodeInfo& node, std::string_view function,
                                              std::string_view captured_types, int first_input);

  StageFunction Bind(const KernelContext& context) const {
    return {plan_, CopyInputs(context, first_input_, end_input_),
            Mix(RunOf(context).node, attr_hash_)};
  }

  // The input after the captured ones.
  int end_input() const { return end_input_; }

 private:
  std::shared_ptr<const Plan> plan_;
  uint64_t attr_hash_ = 0;  // Tells apart the functions of one node.
  int first_input_ = 0;
  int end_input_ = 0;
};

// `num_parallel_calls` has no effect, but must be positive, or -1 to leave it to the runtime.
absl::Status CheckParallelism(const Tensor& num_parallel_calls);

// The length of a list of dtypes; 0 if the attribute is absent.
int CountTypes(NodeInfo& node, std::string_view attr);

// Unless it is to `preserve_cardinality`, the function may end the dataset with OUT_OF_RANGE.
Behavior MapOver(const StagePtr& input, StageFunction function, bool preserve_cardinality);

// What a stage's Next gives after its function failed, by that same rule.
absl::StatusOr<bool> EndOrError(const absl::Status& failure, bool preserve_cardinality);

}  // namespace muster::internal

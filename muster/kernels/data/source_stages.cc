// Datasets that start from tensors.

#include <utility>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

absl::StatusOr<Behavior> FromTensors(KernelContext& context) {
  if (context.num_inputs() == 0) return InvalidArgument("there must be at least one component");
  return ListOf(CopyInputs(context, 0, context.num_inputs()), context.num_inputs());
}

absl::StatusOr<Behavior> FromSlices(KernelContext& context) {
  std::vector<Tensor> columns = CopyInputs(context, 0, context.num_inputs());
  MUSTER_RETURN_IF_ERROR(CountRows(columns).status());
  return RowsOf(std::move(columns));
}

absl::StatusOr<StageMaker> LoadList(NodeInfo& node) {
  const int width = CountTypes(node, "output_types");
  if (width == 0 || node.num_inputs() % width != 0) {
    return InvalidArgument(node.num_inputs(), " tensors cannot make elements of ", width);
  }
  return [width](KernelContext& context) -> absl::StatusOr<Behavior> {
    return ListOf(CopyInputs(context, 0, context.num_inputs()), width);
  };
}

// It counts in unsigned numbers, which wrap.
struct RangePass {
  uint64_t next;
  uint64_t step;
  uint64_t left;
  DType dtype;

  absl::StatusOr<bool> Next(RunContext& /*run*/, Element& element) {
    if (left == 0) return false;
    element.resize(1);
    const auto value = static_cast<int64_t>(next);
    if (dtype == DType::kInt64) {
      element[0] = Tensor::Scalar(value);
    } else {
      MUSTER_ASSIGN_OR_RETURN(element[0], ScalarAs(dtype, value));
    }
    next += step;
    --left;
    return true;
  }
};

uint64_t RangeLength(int64_t start, int64_t stop, int64_t step) {
  if (step > 0 ? start >= stop : start <= stop) return 0;
  const auto distance = [](int64_t low, int64_t high) {
    return static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  };
  if (step > 0) return (distance(start, stop) - 1) / distance(0, step) + 1;
  return (distance(stop, start) - 1) / distance(step, 0) + 1;
}

absl::StatusOr<StageMaker> LoadRange(NodeInfo& node) {
  const auto dtypes = node.Get<std::vector<DType>>("output_types", {DType::kInt64});
  if (dtypes.size() != 1) return InvalidArgument("a range has one component, not ", dtypes.size());
  return [dtype = dtypes[0]](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const int64_t start, ReadScalar<int64_t>(context.input(0), "start"));
    MUSTER_ASSIGN_OR_RETURN(const int64_t stop, ReadScalar<int64_t>(context.input(1), "stop"));
    MUSTER_ASSIGN_OR_RETURN(const int64_t step, ReadScalar<int64_t>(context.input(2), "step"));
    if (step == 0) return InvalidArgument("the step of a range must not be zero");
    const uint64_t length = RangeLength(start, stop, step);
    return Behavior{
        Passes<RangePass>(static_cast<uint64_t>(start), static_cast<uint64_t>(step), length, dtype),
        std::in_range<int64_t>(length) ? static_cast<int64_t>(length) : kUnknownCount};
  };
}

}  // namespace

void AddSourceStages(OpTable& ops) {
  AddStage(ops, "TensorDataset", "components*", FromTensors);
  AddStage(ops, "TensorSliceDataset", "components*", FromSlices);
  AddStage(ops, "ListDataset", "tensors*", LoadList);
  AddStage(ops, "RangeDataset", "start, stop, step", LoadRange);
}

}  // namespace muster::internal

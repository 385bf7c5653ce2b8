#include "muster/kernels/data/stage_function.h"

#include <algorithm>
#include <utility>

#include "muster/base/digest.h"
#include "muster/engine/support/kernel_access.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

struct MapPass {
  Cursor input;
  StageFunction function;
  bool preserve_cardinality;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (!more) return false;
    const absl::Status status = function.Call(run, element);
    if (!status.ok()) return EndOrError(status, preserve_cardinality);
    return true;
  }
};

}  // namespace

absl::Status StageFunction::Call(RunContext& run, std::vector<Tensor>& tensors) const {
  tensors.insert(tensors.end(), captured.begin(), captured.end());
  const size_t arguments = tensors.size();
  const size_t results = plan->num_results();
  tensors.resize(std::max(arguments, results));
  const uint64_t reader = std::exchange(run.node, node);
  absl::Status status = plan->Run(run, {tensors.data(), arguments}, {tensors.data(), results});
  run.node = reader;
  tensors.resize(status.ok() ? results : 0);
  return status;
}

absl::StatusOr<Tensor> StageFunction::CallForScalar(RunContext& run, std::vector<Tensor> arguments,
                                                    DType dtype, std::string_view what) const {
  MUSTER_RETURN_IF_ERROR(Call(run, arguments));
  if (arguments.size() == 1 && arguments[0].dtype() == dtype && arguments[0].rank() == 0) {
    return std::move(arguments[0]);
  }
  return InvalidArgument(
      what, " must give one ", dtype, " scalar, but gave ",
      arguments.size() == 1 ? arguments[0].TypeString() : Concat(arguments.size(), " tensors"));
}

absl::StatusOr<UnboundFunction> UnboundFunction::Load(NodeInfo& node, std::string_view function,
                                                      std::string_view captured_types,
                                                      int first_input) {
  UnboundFunction out;
  MUSTER_ASSIGN_OR_RETURN(out.plan_, CompileFunction(node, function));
  out.attr_hash_ = Digest::Of(function, HashFunction::kXxh3).low;
  out.first_input_ = first_input;
  out.end_input_ = first_input + CountTypes(node, captured_types);
  return out;
}

absl::Status CheckParallelism(const Tensor& num_parallel_calls) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(num_parallel_calls, 0, "num_parallel_calls"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t calls,
                          ReadInteger(num_parallel_calls, "num_parallel_calls"));
  if (calls > 0 || calls == -1) return absl::OkStatus();
  return InvalidArgument("num_parallel_calls must be positive or AUTOTUNE, but is ", calls);
}

int CountTypes(NodeInfo& node, std::string_view attr) {
  return static_cast<int>(node.Get<std::vector<DType>>(attr, {}).size());
}

Behavior MapOver(const StagePtr& input, StageFunction function, bool preserve_cardinality) {
  return {Passes<MapPass>(input, std::move(function), preserve_cardinality),
          preserve_cardinality ? input->cardinality() : kUnknownCount};
}

absl::StatusOr<bool> EndOrError(const absl::Status& failure, bool preserve_cardinality) {
  if (!absl::IsOutOfRange(failure)) return failure;
  if (!preserve_cardinality) return false;
  return InvalidArgument("a dataset's function went out of range: ", failure.message());
}

}  // namespace muster::internal

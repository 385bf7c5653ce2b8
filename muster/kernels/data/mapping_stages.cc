// Stages that run a function on each element.

#include <iterator>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage_function.h"

namespace muster::internal {
namespace {

absl::StatusOr<StageMaker> LoadMap(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto function, UnboundFunction::Load(node, "f", "Targuments", 1));
  const bool preserve = node.Get("preserve_cardinality", false);
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    if (function.end_input() < context.num_inputs()) {
      MUSTER_RETURN_IF_ERROR(CheckParallelism(context.input(function.end_input())));
    }
    return MapOver(input, function.Bind(context), preserve);
  };
}

struct PredicatePass {
  Cursor input;
  StageFunction predicate;
  bool ends_at_false;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
      if (!more) return false;
      MUSTER_ASSIGN_OR_RETURN(const Tensor keep,
                              predicate.CallForScalar(run, element, DType::kBool, "the predicate"));
      if (keep.scalar<bool>() || ends_at_false) return keep.scalar<bool>();
    }
  }
};

absl::StatusOr<StageMaker> LoadPredicate(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto predicate,
                          UnboundFunction::Load(node, "predicate", "Targuments", 1));
  const bool ends_at_false = node.op() == "TakeWhileDataset";
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    return Behavior{Passes<PredicatePass>(input, predicate.Bind(context), ends_at_false)};
  };
}

struct ScanPass {
  Cursor input;
  StageFunction function;
  std::vector<Tensor> state;
  bool preserve_cardinality;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (!more) return false;
    // The state is copied, since a pass may go on after an error.
    element.insert(element.begin(), state.begin(), state.end());
    const absl::Status status = function.Call(run, element);
    if (!status.ok()) return EndOrError(status, preserve_cardinality);
    if (element.size() <= state.size()) {
      return InvalidArgument("a scan's function gave ", element.size(), " tensors for a state of ",
                             state.size(), " and an element");
    }
    const auto state_end = element.begin() + std::ssize(state);
    std::move(element.begin(), state_end, state.begin());
    element.erase(element.begin(), state_end);
    return true;
  }
};

absl::StatusOr<StageMaker> LoadScan(NodeInfo& node) {
  const int state_end = 1 + CountTypes(node, "Tstate");
  MUSTER_ASSIGN_OR_RETURN(const auto function,
                          UnboundFunction::Load(node, "f", "Targuments", state_end));
  const bool preserve = node.Get("preserve_cardinality", false);
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    return Behavior{Passes<ScanPass>(input, function.Bind(context),
                                     CopyInputs(context, 1, state_end), preserve),
                    preserve ? input->cardinality() : kUnknownCount};
  };
}

}  // namespace

void AddMappingStages(OpTable& ops) {
  const std::string serial = "input_dataset, other_arguments*Targuments";
  const std::string parallel = serial + ", num_parallel_calls";
  AddStage(ops, "MapDataset", serial, LoadMap);
  AddStage(ops, "ParallelMapDataset", parallel, LoadMap);
  AddStage(ops, "ParallelMapDatasetV2", parallel, LoadMap);
  AddStage(ops, "FilterDataset", serial, LoadPredicate);
  AddStage(ops, "TakeWhileDataset", serial, LoadPredicate);
  AddStage(ops, "ScanDataset", "input_dataset, initial_state*Tstate, other_arguments*Targuments",
           LoadScan);
}

}  // namespace muster::internal

// Ops that read all of a dataset's elements at once.

#include <iterator>
#include <utility>

#include "muster/engine/support/kernel_access.h"
#include "muster/engine/support/offload.h"
#include "muster/engine/support/seeded_streams.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/declared_outputs.h"
#include "muster/kernels/data/generator_stage.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/state/table.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/cardinality.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

// The training loop. The state is moved through the function, which can so update it in place, and
// a step allocates nothing here.
absl::Status Reduce(RunContext& run, Iterator& input, const StageFunction& function,
                    std::vector<Tensor>& state) {
  // Inside a dataset's transformation, TensorFlow starts the body's seeded ops again each time.
  SeededStreams replayed;
  const UsingStreams streams(run, run.seeded_streams != nullptr ? &replayed : nullptr);
  Element element;
  while (true) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (!more) return absl::OkStatus();
    std::ranges::move(element, std::back_inserter(state));
    MUSTER_RETURN_IF_ERROR(function.Call(run, state));
  }
}

// Whether the stage's elements are the very batches of a shuffle of rows.
bool GivesShuffledRows(const Stage& stage) {
  if (stage.node() == nullptr) return false;
  if (stage.node()->op != "RepeatDataset") return stage.node()->op == "TorchShuffleDataset";
  return GivesShuffledRows(*stage.inputs()[0].object<Stage>());
}

absl::Status ReduceOnDevice(RunContext& run, const Stage& input, const StageFunction& function,
                            LoopSteps& body, std::vector<Tensor>& state) {
  const std::unique_ptr<Iterator> pass = input.IterateToEnd();
  ClientLoop loop{.run = run,
                  .body = body,
                  .plan = *function.plan,
                  .node = function.node,
                  .input = *pass,
                  .input_shuffles = GivesShuffledRows(input),
                  .state = std::move(state),
                  .captured = function.captured};
  absl::Status status = RunOnDevice(loop);
  state = std::move(loop.state);
  return status;
}

absl::StatusOr<Kernel> LoadReduce(NodeInfo& node) {
  const int state_size = CountTypes(node, "Tstate");
  MUSTER_ASSIGN_OR_RETURN(const auto function,
                          UnboundFunction::Load(node, "f", "Targuments", 1 + state_size));
  const std::shared_ptr<LoopSteps> body = MakeLoopSteps(node, node.Get<FunctionName>("f").name);
  return [=, outputs = DeclaredOutputs(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    const StageFunction step = function.Bind(context);
    if (step.plan->num_results() != state_size) {
      return InvalidArgument("the function gives ", step.plan->num_results(),
                             " tensors for a state of ", state_size);
    }
    std::vector<Tensor> state;
    state.reserve(step.plan->num_arguments());
    for (int i = 0; i < state_size; ++i) state.push_back(context.TakeInput(1 + i));
    input->Rewind();
    RunContext& run = RunOf(context);
    const absl::Status status = body && OffloadsLoops(run)
                                    ? ReduceOnDevice(run, *input, step, *body, state)
                                    : Reduce(run, *input->IterateToEnd(), step, state);
    FinishDroppedGenerators(run);
    MUSTER_RETURN_IF_ERROR(status);
    return outputs.Set(context, std::move(state));
  };
}

absl::StatusOr<Element> OnlyElement(RunContext& run, Iterator& pass) {
  Element first;
  MUSTER_ASSIGN_OR_RETURN(const bool any, pass.Next(run, first));
  if (!any) return InvalidArgument("expected one element, but the dataset is empty");
  Element second;
  MUSTER_ASSIGN_OR_RETURN(const bool several, pass.Next(run, second));
  if (several) return InvalidArgument("expected one element, but the dataset has more");
  return first;
}

absl::StatusOr<Kernel> LoadToSingleElement(NodeInfo& node) {
  return [outputs = DeclaredOutputs(node)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    absl::StatusOr<Element> element = OnlyElement(RunOf(context), *input->Iterate());
    FinishDroppedGenerators(RunOf(context));
    return element.ok() ? outputs.Set(context, *std::move(element)) : element.status();
  };
}

// Each element is a key and its value.
absl::Status FillTable(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(LookupTable* const table,
                          ObjectOf<LookupTable>(context.input(0), "table"));
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(1)));
  const TableType& type = table->type();
  const std::unique_ptr<Iterator> pass = input->IterateToEnd();
  std::vector<Element> entries;
  BufferBudget budget;
  for (Element entry;; entries.push_back(std::exchange(entry, {}))) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, pass->Next(RunOf(context), entry));
    if (!more) break;
    if (entry.size() != 2 || entry[0].dtype() != type.key || entry[1].dtype() != type.value ||
        entry[0].rank() != 0 || entry[1].rank() != 0) {
      return InvalidArgument("each element must be a scalar ", type.key, " and a scalar ",
                             type.value);
    }
    MUSTER_RETURN_IF_ERROR(budget.Hold(entry));
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor keys, Tensor::Allocate(type.key, {std::ssize(entries)}));
  MUSTER_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(type.value, keys.shape()));
  for (int64_t i = 0; i < keys.size(); ++i) {
    CopyElements(entries[i][0], 0, 1, keys, i);
    CopyElements(entries[i][1], 0, 1, values, i);
  }
  return table->Import(keys, values);
}

absl::Status Cardinality(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  return SetResult(context, Tensor::Scalar(input->cardinality()));
}

}  // namespace

absl::StatusOr<bool> IsKnownToExceed(const Tensor& dataset, int64_t count) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr stage, ReadStage(dataset));
  return stage->cardinality() == kEndless || stage->cardinality() > count;
}

void AddDatasetReaders(OpTable& ops) {
  ops.Add("ReduceDataset",
          "input_dataset, initial_state*Tstate, other_arguments*Targuments -> "
          "components*output_types",
          LoadReduce, {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  ops.Add("DatasetToSingleElement", "dataset -> components*output_types", LoadToSingleElement,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
  ops.Add("InitializeTableFromDataset", "table_handle, dataset ->", FillTable,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded, .initializes = true});
  ops.Add("DatasetCardinality", "input_dataset -> cardinality", Cardinality,
          {.effect = OpEffect::kStateful, .duration = OpDuration::kUnbounded});
}

}  // namespace muster::internal

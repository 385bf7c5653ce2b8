// Stages that join several datasets, or several passes over one.

#include <algorithm>
#include <iterator>

#include "muster/engine/support/seeded_streams.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

absl::StatusOr<std::vector<StagePtr>> ReadStages(const KernelContext& context, int first) {
  if (context.num_inputs() == first) return InvalidArgument("it needs at least one dataset");
  std::vector<StagePtr> stages;
  for (int i = first; i < context.num_inputs(); ++i) {
    MUSTER_ASSIGN_OR_RETURN(stages.emplace_back(), ReadStage(context.input(i)));
  }
  return stages;
}

// A pass over each of several inputs.
struct Cursors : std::vector<Cursor> {
  Cursors(const std::vector<StagePtr>& inputs) : vector(inputs.begin(), inputs.end()) {}

  absl::StatusOr<bool> Next(size_t index, RunContext& run, Element& element) {
    const ReadingInput reading(run, index);
    return (*this)[index].Next(run, element);
  }
};

bool IsShuffle(const Stage& stage) {
  return stage.node() == nullptr || stage.node()->op.starts_with("ShuffleDataset");
}

// Each pass that starts draws new seeds for the shuffles in it, so passes start when TensorFlow's
// do: a finite repeat starts one after the last, unless it is fused with a shuffle just before it.
struct RepeatPass {
  StagePtr stage;
  Cursor input;
  int64_t left;
  bool gave_any = false;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (left != 0) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
      if (more) return gave_any = true;
      if (left < 0 && !std::exchange(gave_any, false)) break;
      if (left > 0) --left;
      if (left != 0 || !IsShuffle(*stage)) input = Cursor(stage);
    }
    return false;
  }
};

absl::StatusOr<Behavior> Repeat(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadScalar<int64_t>(context.input(1), "count"));
  return Repeated(input, count);
}

struct ConcatenatePass {
  Cursor input;
  StagePtr second;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, Read(run, element));
    if (more || second == nullptr) return more;
    input = Cursor(std::exchange(second, nullptr));
    return Read(run, element);
  }

  absl::StatusOr<bool> Read(RunContext& run, Element& element) {
    const ReadingInput reading(run, second != nullptr ? 0 : 1);
    return input.Next(run, element);
  }
};

absl::StatusOr<Behavior> Concatenate(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<StagePtr> inputs, ReadStages(context, 0));
  const int64_t a = inputs[0]->cardinality();
  const int64_t b = inputs[1]->cardinality();
  int64_t total = 0;
  if (a < 0 || b < 0 || __builtin_add_overflow(a, b, &total)) {
    total = a == kEndless || b == kEndless ? kEndless : kUnknownCount;
  }
  return Behavior{
      .open = Passes<ConcatenatePass>(inputs[0], inputs[1]), .cardinality = total, .may_end = true};
}

struct ZipPass {
  Cursors inputs;
  Element part;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    element.clear();
    // Every input takes its step even after one has failed, so that they stay in line.
    absl::Status status;
    for (size_t index = 0; index < inputs.size(); ++index) {
      const absl::StatusOr<bool> more = inputs.Next(index, run, part);
      status.Update(more.status());
      if (!more.ok()) continue;
      if (!*more) return status.ok() ? more : status;
      std::ranges::move(part, std::back_inserter(element));
    }
    if (!status.ok()) return status;
    return true;
  }
};

absl::StatusOr<Behavior> Zip(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const std::vector<StagePtr> inputs, ReadStages(context, 0));
  int64_t shortest = kEndless;
  for (const StagePtr& input : inputs) {
    const int64_t length = input->cardinality();
    if (length != kEndless) shortest = shortest == kEndless ? length : std::min(shortest, length);
  }
  return Behavior{Passes<ZipPass>(inputs), shortest};
}

struct ChoicePass {
  Cursor selector;
  Cursors inputs;
  bool stop_on_empty;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const bool chosen, selector.Next(run, element));
      if (!chosen) return false;
      if (element.size() != 1) return InvalidArgument("the selector must give one component");
      MUSTER_ASSIGN_OR_RETURN(const int64_t index, ReadScalar<int64_t>(element[0], "the choice"));
      if (index < 0 || index >= std::ssize(inputs)) {
        return InvalidArgument("there is no dataset ", index, " among ", inputs.size());
      }
      MUSTER_ASSIGN_OR_RETURN(const bool more, inputs.Next(index, run, element));
      if (more || stop_on_empty || std::ranges::all_of(inputs, &Cursor::ended)) return more;
    }
  }
};

absl::StatusOr<StageMaker> LoadChoice(NodeInfo& node) {
  const bool stop_on_empty = node.Get("stop_on_empty_dataset", false);
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr selector, ReadStage(context.input(0)));
    MUSTER_ASSIGN_OR_RETURN(const std::vector<StagePtr> inputs, ReadStages(context, 1));
    const bool endless = std::ranges::count(inputs, kEndless, &Stage::cardinality) > 0;
    return Behavior{.open = Passes<ChoicePass>(selector, inputs, stop_on_empty),
                    .cardinality = endless ? kEndless : kUnknownCount,
                    .may_end = true};
  };
}

}  // namespace

Behavior Repeated(const StagePtr& input, int64_t count) {
  if (count == 0) return ListOf({}, 1);
  if (count == 1 && !input->behavior().columns.empty()) return input->behavior();
  int64_t total = input->cardinality();
  if (count < 0) {
    total = total == 0 ? 0 : kEndless;
  } else if (total > 0 && __builtin_mul_overflow(total, count, &total)) {
    total = kUnknownCount;
  }
  return {Passes<RepeatPass>(input, input, count), total};
}

void AddCombiningStages(OpTable& ops) {
  AddStage(ops, "RepeatDataset", "input_dataset, count", Repeat);
  AddStage(ops, "ConcatenateDataset", "input_dataset, another_dataset", Concatenate);
  AddStage(ops, "ZipDataset", "input_datasets*", Zip);
  AddStage(ops, "DirectedInterleaveDataset", "selector_input_dataset, data_input_datasets*",
           LoadChoice);
}

}  // namespace muster::internal

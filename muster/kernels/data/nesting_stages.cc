// Stages that group elements, or make or read datasets of datasets.

#include <deque>
#include <iterator>
#include <limits>
#include <map>

#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage_function.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

// TensorFlow's default cycle is as long as the machine has cores. Results here do not depend on the
// machine, so it is the shortest that still interleaves.
constexpr int64_t kAutotune = -1;
constexpr int64_t kDefaultCycleLength = 2;
constexpr size_t kMaxOpenDatasets = 1 << 16;

// Takes blocks of elements in turn from the datasets that `datasets` gives.
struct InterleavePass {
  Cursor datasets;
  int64_t cycle_length;
  int64_t block_length;
  std::vector<std::unique_ptr<Iterator>> cycle;  // Grows as it is first walked.
  size_t open = 0;
  size_t place = 0;
  int64_t taken = 0;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (!datasets.ended() || open > 0) {
      if (place == cycle.size()) cycle.emplace_back();
      if (cycle[place] != nullptr) {
        MUSTER_ASSIGN_OR_RETURN(const bool more, cycle[place]->Next(run, element));
        if (more) {
          if (++taken == block_length) Advance();
          return true;
        }
        cycle[place].reset();
        --open;
        Advance();
      } else if (datasets.ended()) {
        Advance();
      } else {
        MUSTER_RETURN_IF_ERROR(OpenNext(run, element));
      }
    }
    return false;
  }

  absl::Status OpenNext(RunContext& run, Element& scratch) {
    if (place >= kMaxOpenDatasets) {
      return ResourceExhausted("at most ", kMaxOpenDatasets, " datasets can be interleaved");
    }
    MUSTER_ASSIGN_OR_RETURN(const bool more, datasets.Next(run, scratch));
    if (!more) return absl::OkStatus();
    if (scratch.size() != 1) return InvalidArgument("the function must give one dataset");
    MUSTER_ASSIGN_OR_RETURN(const StagePtr stage, ReadStage(scratch[0]));
    cycle[place] = stage->IterateWithin();
    ++open;
    return absl::OkStatus();
  }

  void Advance() {
    taken = 0;
    place = (place + 1) % (datasets.ended() ? cycle.size() : cycle_length);
  }
};

Opener Interleaved(Behavior datasets, int64_t cycle_length = 1, int64_t block_length = 1) {
  return Passes<InterleavePass>(Stage::Inner(std::move(datasets)), cycle_length, block_length);
}

absl::StatusOr<StageMaker> LoadInterleave(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto function, UnboundFunction::Load(node, "f", "Targuments", 1));
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    Behavior datasets = MapOver(input, function.Bind(context), /*preserve_cardinality=*/true);
    const int next = function.end_input();
    if (next == context.num_inputs()) return Behavior{Interleaved(std::move(datasets))};
    if (next + 4 < context.num_inputs())
      MUSTER_RETURN_IF_ERROR(CheckParallelism(context.input(next + 4)));
    int64_t cycle = kDefaultCycleLength;
    if (context.input(next) != Tensor::Scalar(kAutotune)) {
      MUSTER_ASSIGN_OR_RETURN(cycle, ReadPositive(context.input(next), "cycle_length"));
    }
    MUSTER_ASSIGN_OR_RETURN(const int64_t block,
                            ReadPositive(context.input(next + 1), "block_length"));
    return Behavior{Interleaved(std::move(datasets), cycle, block)};
  };
}

// The dataset of the elements whose components lie in `tensors`, `width` at a time.
absl::StatusOr<Tensor> MakeWindow(std::vector<Tensor> tensors, size_t width) {
  std::vector<Tensor> objects;
  std::ranges::copy_if(tensors, std::back_inserter(objects),
                       [](const Tensor& tensor) { return tensor.object<Object>() != nullptr; });
  MUSTER_ASSIGN_OR_RETURN(std::shared_ptr<Stage> window,
                          Stage::Make(ListOf(std::move(tensors), width), {}, std::move(objects)));
  return Tensor::Variant(std::move(window));
}

absl::Status ExpectWidth(const Element& element, size_t width) {
  if (element.size() == width && width > 0) return absl::OkStatus();
  return InvalidArgument("a window cannot hold elements of ", width, " and of ", element.size(),
                         " components");
}

struct WindowPass {
  Cursor input;
  int64_t span;  // From a window's first element to its last.
  int64_t shift;
  int64_t stride;
  bool drop_remainder;
  std::deque<Element> buffer;
  BufferBudget budget;
  int64_t gap = 0;  // Elements before the next window that have not been read yet.

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_RETURN_IF_ERROR(Fill(run, element));
    if (buffer.empty() || (drop_remainder && std::ssize(buffer) < span)) return false;
    element.resize(buffer.front().size());
    for (size_t component = 0; component < element.size(); ++component) {
      std::vector<Tensor> tensors;
      for (size_t i = 0; i < buffer.size(); i += stride) tensors.push_back(buffer[i][component]);
      MUSTER_ASSIGN_OR_RETURN(element[component], MakeWindow(std::move(tensors), 1));
    }
    for (gap = shift; gap > 0 && !buffer.empty(); --gap) {
      budget.Release(buffer.front());
      buffer.pop_front();
    }
    return true;
  }

  absl::Status Fill(RunContext& run, Element& scratch) {
    MUSTER_RETURN_IF_ERROR(input.Skip(run, std::exchange(gap, 0)).status());
    while (std::ssize(buffer) < span) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, scratch));
      if (!more) break;
      MUSTER_RETURN_IF_ERROR(ExpectWidth(scratch, (buffer.empty() ? scratch : buffer[0]).size()));
      MUSTER_RETURN_IF_ERROR(budget.Hold(scratch));
      buffer.push_back(std::exchange(scratch, {}));
    }
    return absl::OkStatus();
  }
};

absl::StatusOr<Behavior> Window(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadPositive(context.input(1), "size"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t shift, ReadPositive(context.input(2), "shift"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t stride, ReadPositive(context.input(3), "stride"));
  MUSTER_ASSIGN_OR_RETURN(const bool drop, ReadScalar<bool>(context.input(4), "drop_remainder"));
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  const int64_t span = size - 1 < kMost / stride ? (size - 1) * stride + 1 : kMost;
  int64_t count = input->cardinality();
  if (count >= 0) {
    const int64_t least = drop ? span : 1;
    count = count < least ? 0 : (count - least) / shift + 1;
  }
  return Behavior{Passes<WindowPass>(input, span, shift, stride, drop), count};
}

// Gives what `reduce` makes of each window of elements with one key.
struct GroupPass {
  struct Group {
    int64_t size = 0;  // Of a full window.
    size_t width = 0;
    std::vector<Tensor> tensors;
  };

  Cursor input;
  StageFunction key_of;
  StageFunction reduce;
  StageFunction size_of;
  std::map<int64_t, Group> groups;
  BufferBudget budget;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const std::optional<int64_t> key, FindReadyKey(run, element));
    if (!key) return false;
    Group group = std::move(groups.extract(*key).mapped());
    budget.Release(group.tensors);
    MUSTER_ASSIGN_OR_RETURN(Tensor window, MakeWindow(std::move(group.tensors), group.width));
    element = {Tensor::Scalar(*key), std::move(window)};
    MUSTER_RETURN_IF_ERROR(reduce.Call(run, element));
    return true;
  }

  // The key of the next window that fills up. After the input's end, the lowest that is left.
  absl::StatusOr<std::optional<int64_t>> FindReadyKey(RunContext& run, Element& scratch) {
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, scratch));
      if (!more) return groups.empty() ? std::nullopt : std::optional(groups.begin()->first);
      MUSTER_ASSIGN_OR_RETURN(const Tensor key,
                              key_of.CallForScalar(run, scratch, DType::kInt64, "key_func"));
      MUSTER_ASSIGN_OR_RETURN(const bool full, Place(run, key, scratch));
      if (full) return key.scalar<int64_t>();
    }
  }

  absl::StatusOr<bool> Place(RunContext& run, const Tensor& key, Element& element) {
    auto found = groups.find(key.scalar<int64_t>());
    const bool is_new = found == groups.end();
    MUSTER_RETURN_IF_ERROR(ExpectWidth(element, is_new ? element.size() : found->second.width));
    MUSTER_RETURN_IF_ERROR(budget.Hold(element));
    if (is_new) {
      MUSTER_ASSIGN_OR_RETURN(const Tensor given,
                              size_of.CallForScalar(run, {key}, DType::kInt64, "window_size_func"));
      MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadPositive(given, "the window size"));
      found = groups.emplace(key.scalar<int64_t>(), Group{size, element.size()}).first;
    }
    Group& group = found->second;
    std::ranges::move(element, std::back_inserter(group.tensors));
    return std::cmp_equal(group.tensors.size() / group.width, group.size);
  }
};

// Their captured inputs follow the dataset, in this order.
absl::StatusOr<std::vector<UnboundFunction>> LoadFunctions(
    NodeInfo& node, std::initializer_list<std::string_view> names) {
  std::vector<UnboundFunction> functions;
  for (const std::string_view name : names) {
    const int first = functions.empty() ? 1 : functions.back().end_input();
    MUSTER_ASSIGN_OR_RETURN(
        functions.emplace_back(),
        UnboundFunction::Load(node, name, Concat("T", name, "_other_arguments"), first));
  }
  return functions;
}

// Folds the elements of each key, and then gives the results in the order of the keys.
struct ReducerPass {
  Cursor input;
  std::vector<StageFunction> functions;
  std::map<int64_t, Element> states;
  BufferBudget budget;

  enum Function : uint8_t { kKey, kStart, kReduce, kFinish };

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (!input.ended()) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
      if (more) MUSTER_RETURN_IF_ERROR(Fold(run, element));
    }
    if (states.empty()) return false;
    element = std::move(states.extract(states.begin()).mapped());
    MUSTER_RETURN_IF_ERROR(functions[kFinish].Call(run, element));
    return true;
  }

  absl::Status Fold(RunContext& run, const Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor key,
                            functions[kKey].CallForScalar(run, element, DType::kInt64, "key_func"));
    const auto found = states.find(key.scalar<int64_t>());
    Element state = found != states.end() ? found->second : Element{key};
    if (found == states.end()) MUSTER_RETURN_IF_ERROR(functions[kStart].Call(run, state));
    state.insert(state.end(), element.begin(), element.end());
    MUSTER_RETURN_IF_ERROR(functions[kReduce].Call(run, state));
    MUSTER_RETURN_IF_ERROR(budget.Hold(state));
    if (found != states.end()) budget.Release(found->second);
    states[key.scalar<int64_t>()] = std::move(state);
    return absl::OkStatus();
  }
};

absl::StatusOr<StageMaker> LoadGroupByReducer(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(
      const auto functions,
      LoadFunctions(node, {"key_func", "init_func", "reduce_func", "finalize_func"}));
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    std::vector<StageFunction> bound;
    for (const UnboundFunction& function : functions) bound.push_back(function.Bind(context));
    return Behavior{Passes<ReducerPass>(input, std::move(bound))};
  };
}

absl::StatusOr<StageMaker> LoadGroupByWindow(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const auto functions,
                          LoadFunctions(node, {"key_func", "reduce_func", "window_size_func"}));
  return [=](KernelContext& context) -> absl::StatusOr<Behavior> {
    MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
    Opener groups = Passes<GroupPass>(input, functions[0].Bind(context), functions[1].Bind(context),
                                      functions[2].Bind(context));
    return Behavior{Interleaved({std::move(groups)}),
                    input->cardinality() == kEndless ? kEndless : kUnknownCount};
  };
}

}  // namespace

void AddNestingStages(OpTable& ops) {
  const std::string flat = "input_dataset, other_arguments*Targuments";
  const std::string cycle = flat + ", cycle_length, block_length";
  const std::string buffered = cycle + ", buffer_output_elements, prefetch_input_elements";
  AddStage(ops, "FlatMapDataset", flat, LoadInterleave);
  AddStage(ops, "InterleaveDataset", cycle, LoadInterleave);
  AddStage(ops, "ParallelInterleaveDatasetV4", buffered + ", num_parallel_calls", LoadInterleave);
  AddStage(ops, "LegacyParallelInterleaveDatasetV2", buffered, LoadInterleave);
  AddStage(ops, "WindowDataset", "input_dataset, size, shift, stride, drop_remainder", Window);
  AddStage(ops, "ExperimentalGroupByReducerDataset",
           "input_dataset, key*Tkey_func_other_arguments, init*Tinit_func_other_arguments, "
           "reduce*Treduce_func_other_arguments, finalize*Tfinalize_func_other_arguments",
           LoadGroupByReducer);
  AddStage(ops, "GroupByWindowDataset",
           "input_dataset, key*Tkey_func_other_arguments, reduce*Treduce_func_other_arguments, "
           "window_size*Twindow_size_func_other_arguments",
           LoadGroupByWindow);
}

}  // namespace muster::internal

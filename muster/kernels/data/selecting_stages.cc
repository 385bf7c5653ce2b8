// Stages that pass on some or all of one dataset's elements, unchanged and in order.

#include <algorithm>
#include <limits>

#include "absl/container/flat_hash_set.h"
#include "muster/kernels/data/data_ops.h"
#include "muster/kernels/data/stage.h"
#include "muster/kernels/support/arguments.h"

namespace muster::internal {
namespace {

constexpr int64_t kAll = std::numeric_limits<int64_t>::max();

absl::StatusOr<Behavior> Unchanged(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  return input->behavior();
}

Behavior SomeRows(std::vector<Tensor> columns, int64_t first, int64_t count) {
  for (Tensor& column : columns) column = column.Rows(first, count);
  return RowsOf(std::move(columns));
}

struct TakePass {
  Cursor input;
  int64_t left;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    if (left == 0) return false;
    absl::StatusOr<bool> more = input.Next(run, element);
    if (more.ok()) --left;
    return more;
  }
};

absl::StatusOr<Behavior> Take(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadScalar<int64_t>(context.input(1), "count"));
  if (count < 0) return input->behavior();
  const int64_t length =
      input->cardinality() == kEndless ? count : std::min(input->cardinality(), count);
  const std::vector<Tensor>& columns = input->behavior().columns;
  if (!columns.empty()) return SomeRows(columns, 0, length);
  return Behavior{Passes<TakePass>(input, count), length};
}

// Drops `gap` elements at first, and `later_gap` after each that it gives.
struct StridePass {
  Cursor input;
  int64_t gap;
  int64_t later_gap;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_RETURN_IF_ERROR(input.Skip(run, std::exchange(gap, later_gap)).status());
    return input.Next(run, element);
  }
};

absl::StatusOr<Behavior> Skip(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count, ReadScalar<int64_t>(context.input(1), "count"));
  const int64_t total = input->cardinality();
  const int64_t length = total < 0 ? total : total - std::min(total, count < 0 ? kAll : count);
  const std::vector<Tensor>& columns = input->behavior().columns;
  if (!columns.empty()) return SomeRows(columns, total - length, length);
  if (count < 0) return Behavior{ListOf({}, 1).open, length};
  return Behavior{Passes<StridePass>(input, count, 0), length};
}

absl::StatusOr<Behavior> Shard(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t shards, ReadPositive(context.input(1), "num_shards"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t index, ReadScalar<int64_t>(context.input(2), "index"));
  if (index < 0 || index >= shards) {
    return InvalidArgument("there is no shard ", index, " among ", shards);
  }
  const int64_t total = input->cardinality();
  return Behavior{Passes<StridePass>(input, index, shards - 1),
                  total < 0 ? total : total / shards + (index < total % shards ? 1 : 0)};
}

struct UniquePass {
  Cursor input;
  absl::flat_hash_set<Digest> seen;
  BufferBudget budget;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (true) {
      MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
      if (!more) return false;
      if (element.size() != 1 ||
          !(IsInteger(element[0].dtype()) || element[0].dtype() == DType::kString)) {
        return InvalidArgument("unique needs elements that are one integer or string tensor");
      }
      if (!seen.insert(element[0].ComputeDigest(HashFunction::kSha256)).second) continue;
      MUSTER_RETURN_IF_ERROR(budget.Hold({}));
      return true;
    }
  }
};

struct IgnoreErrorsPass {
  Cursor input;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    while (true) {
      absl::StatusOr<bool> more = input.Next(run, element);
      // A limit would be met again and again, and a refusal must not pass for an empty file.
      if (more.ok() || run.cancel.cancelled() || absl::IsResourceExhausted(more.status()) ||
          absl::IsPermissionDenied(more.status())) {
        return more;
      }
    }
  }
};

template <typename Pass>
absl::StatusOr<Behavior> OverInput(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  return Behavior{Passes<Pass>(input)};
}

struct CountingPass {
  Cursor input;
  int64_t expected;
  int64_t count = 0;

  absl::StatusOr<bool> Next(RunContext& run, Element& element) {
    MUSTER_ASSIGN_OR_RETURN(const bool more, input.Next(run, element));
    if (more) ++count;
    if (more ? expected == kEndless || count <= expected : count == expected) return more;
    input = Cursor();
    const int64_t asserted = std::exchange(expected, count);  // So the next step is the end.
    return FailedPrecondition("the dataset's cardinality was asserted to be ", asserted,
                              ", but it has ", more ? "at least " : "", count, " elements");
  }
};

absl::StatusOr<Behavior> AssertCardinality(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const StagePtr input, ReadStage(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const int64_t count,
                          ReadScalar<int64_t>(context.input(1), "cardinality"));
  return Behavior{Passes<CountingPass>(input, count), std::max(count, kUnknownCount)};
}

absl::StatusOr<Behavior> Prefetch(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const int64_t size, ReadScalar<int64_t>(context.input(1), "buffer_size"));
  if (size < -1) return InvalidArgument("buffer_size must be AUTOTUNE or more, but is ", size);
  return Unchanged(context);
}

}  // namespace

void AddSelectingStages(OpTable& ops) {
  AddStage(ops, "TakeDataset", "input_dataset, count", Take);
  AddStage(ops, "SkipDataset", "input_dataset, count", Skip);
  AddStage(ops, "ShardDataset", "input_dataset, num_shards, index", Shard);
  AddStage(ops, "UniqueDataset", "input_dataset", OverInput<UniquePass>);
  AddStage(ops, "IgnoreErrorsDataset", "input_dataset", OverInput<IgnoreErrorsPass>);
  AddStage(ops, "AssertCardinalityDataset", "input_dataset, cardinality", AssertCardinality);

  // These only tune TensorFlow's runtime.
  AddStage(ops, "PrefetchDataset", "input_dataset, buffer_size", Prefetch);
  AddStage(ops, "OptionsDataset", "input_dataset", Unchanged);
  AddStage(ops, "RewriteDataset", "input_dataset, rewrite_name", Unchanged);
  AddStage(ops, "ModelDataset", "input_dataset", Unchanged);
  AddStage(ops, "FinalizeDataset", "input_dataset", Unchanged);
  AddStage(ops, "MaxIntraOpParallelismDataset", "input_dataset, parallelism", Unchanged);
  AddStage(ops, "PrivateThreadPoolDataset", "input_dataset, num_threads", Unchanged);
}

}  // namespace muster::internal

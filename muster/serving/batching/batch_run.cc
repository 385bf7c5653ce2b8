#include "muster/serving/batching/batch_run.h"

#include <utility>

#include "muster/serving/batching/rows.h"

namespace muster::serving::internal {
namespace {

using Results = std::vector<absl::StatusOr<Value>>;

class BatchRun {
 public:
  BatchRun(const Implementation& function, const RandomKey& key, const CancelToken& cancel)
      : function_(function), policy_(function.batches), key_(key), cancel_(cancel) {}

  void AddResults(Value arguments, int64_t rows, Results& results) {
    // Unless they are needed again, the function may overwrite them.
    const Value kept = MayRetry() ? arguments : Value();
    const absl::StatusOr<Value> batch = Run(std::move(arguments), rows);
    if (!batch.ok() && rows > 1 && MayRetry()) {
      const int64_t half = rows / 2;
      BatchRun(function_, key_.Derive(0), cancel_).AddResults(RowsOf(kept, 0, half), half, results);
      BatchRun(function_, key_.Derive(1), cancel_)
          .AddResults(RowsOf(kept, half, rows - half), rows - half, results);
      return;
    }
    for (int64_t i = 0; i < rows; ++i) {
      results.push_back(batch.ok() ? absl::StatusOr<Value>(RowOf(*batch, i)) : batch.status());
    }
  }

 private:
  bool Pads() const {
    return policy_.short_batch == ShortBatch::kPadded ||
           policy_.short_batch == ShortBatch::kPaddedTwice;
  }

  bool MayRetry() const { return Pads() && !no_row_at_fault_ && !cancel_.cancelled(); }

  // The result's first `rows` rows are those of the arguments.
  absl::StatusOr<Value> Run(Value arguments, int64_t rows) {
    if (rows == policy_.size) return RunFull(std::move(arguments), rows);
    if (!Pads()) {
      absl::StatusOr<Value> batch = Checked(function_.run_short, std::move(arguments), rows);
      if (batch.ok()) return batch;
      return Annotate(batch.status(), InShortBatch(rows));
    }
    const Value first = RowOf(arguments, 0);
    MUSTER_ASSIGN_OR_RETURN(Value batch, RunPadded(arguments, rows, first));
    if (policy_.short_batch == ShortBatch::kPadded) return batch;

    // The function may refuse the other padding, as a divisor say. That shows nothing either way.
    MUSTER_ASSIGN_OR_RETURN(const Value unlike, Unlike(first));
    const absl::StatusOr<Value> other = RunPadded(arguments, rows, unlike);
    if (!other.ok() || RowsOf(*other, 0, rows) == RowsOf(batch, 0, rows)) return batch;
    no_row_at_fault_ = true;
    return InvalidArgument("a row's result depends on the other rows, so there is none ",
                           InShortBatch(rows), "; without a max_wait, a batch waits until it is ",
                           "full");
  }

  absl::StatusOr<Value> RunPadded(const Value& arguments, int64_t rows, const Value& padding) {
    std::vector<Value> real;
    real.reserve(rows);
    std::vector<const Value*> all(policy_.size, &padding);
    for (int64_t i = 0; i < rows; ++i) all[i] = &real.emplace_back(RowOf(arguments, i));
    MUSTER_ASSIGN_OR_RETURN(Value full, StackRows(all));
    return RunFull(std::move(full), rows);
  }

  absl::StatusOr<Value> RunFull(Value arguments, int64_t real_rows) {
    if (real_rows > 1 && policy_.may_share_run && !policy_.may_share_run(arguments)) {
      // No caller sees this: the batch is halved until each row runs alone.
      return FailedPrecondition("rows of these shapes cannot run together");
    }
    return Checked(function_.run, std::move(arguments), policy_.size);
  }

  absl::StatusOr<Value> Checked(const Implementation::Run& run, Value arguments, int64_t rows) {
    MUSTER_ASSIGN_OR_RETURN(Value result, run(std::move(arguments), key_, cancel_));
    const absl::Status status = CheckRows(result, rows);
    no_row_at_fault_ = !status.ok();
    MUSTER_RETURN_IF_ERROR(status);
    return result;
  }

  std::string InShortBatch(int64_t rows) const {
    return Concat("in a batch with ", rows, " of its ", policy_.size, " rows");
  }

  const Implementation& function_;
  const BatchPolicy& policy_;
  const RandomKey key_;
  const CancelToken& cancel_;
  bool no_row_at_fault_ = false;  // Fewer rows would fail as the last run did.
};

}  // namespace

Results RunBatch(const Implementation& function, absl::StatusOr<Value> batch, int64_t rows,
                 const RandomKey& key, const CancelToken& cancel) try {
  if (!batch.ok()) return Results(rows, batch.status());
  Results results;
  results.reserve(rows);
  BatchRun(function, key, cancel).AddResults(*std::move(batch), rows, results);
  return results;
} catch (...) {
  return Results(rows, StatusFromCurrentException());
}

}  // namespace muster::serving::internal

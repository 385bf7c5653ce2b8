#include "muster/serving/internal/batch_run.h"

#include <utility>

#include "muster/serving/internal/rows.h"

namespace muster::serving::internal {
namespace {

class BatchRun {
 public:
  BatchRun(const Implementation& function, const RandomKey& key, const CancelToken& cancel)
      : function_(function), key_(key), cancel_(cancel) {}

  void AddResults(Value arguments, int64_t rows, std::vector<absl::StatusOr<Value>>& results) {
    // Unless they are needed again, the function may overwrite them.
    const Value kept = MayRetry() ? arguments : Value();
    const absl::StatusOr<Value> batch = rows == function_.batch_size
                                            ? Checked(function_.run, std::move(arguments), rows)
                                            : RunShort(std::move(arguments), rows);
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
  bool MayRetry() const {
    return function_.repeatable && function_.run_short && !misshapen_ && !cancel_.cancelled();
  }

  absl::StatusOr<Value> RunShort(Value arguments, int64_t rows) {
    const Value kept = function_.repeatable ? arguments : Value();
    absl::StatusOr<Value> batch = Checked(function_.run_short, std::move(arguments), rows);
    if (batch.ok()) return batch;
    if (function_.repeatable) {
      if (std::optional<Value> padded = Padded(kept, rows)) return *std::move(padded);
    }
    return Annotate(batch.status(), "in a batch with ", rows, " of its ", function_.batch_size,
                    " rows");
  }

  absl::StatusOr<Value> Checked(const Implementation::Run& run, Value arguments, int64_t rows) {
    misshapen_ = false;
    MUSTER_ASSIGN_OR_RETURN(Value result, run(std::move(arguments), key_, cancel_));
    const absl::Status status = CheckRows(result, rows);
    misshapen_ = !status.ok();
    MUSTER_RETURN_IF_ERROR(status);
    return result;
  }

  // Nothing unless two different paddings give the real rows the same bits.
  std::optional<Value> Padded(const Value& arguments, int64_t rows) {
    std::vector<Value> real;
    real.reserve(rows);
    for (int64_t i = 0; i < rows; ++i) real.push_back(RowOf(arguments, i));
    const auto with = [&](const Value& padding) -> absl::StatusOr<Value> {
      std::vector<const Value*> all(function_.batch_size, &padding);
      for (int64_t i = 0; i < rows; ++i) all[i] = &real[i];
      MUSTER_ASSIGN_OR_RETURN(Value full, StackRows(all));
      MUSTER_ASSIGN_OR_RETURN(const Value result,
                              Checked(function_.run, std::move(full), function_.batch_size));
      return RowsOf(result, 0, rows);
    };
    const absl::StatusOr<Value> repeated = with(real[0]);
    const absl::StatusOr<Value> other = Unlike(real[0]);
    if (!repeated.ok() || !other.ok() || with(*other) != repeated) return std::nullopt;
    return *repeated;
  }

  const Implementation& function_;
  const RandomKey key_;
  const CancelToken& cancel_;
  bool misshapen_ = false;  // The last run's result had the wrong rows, which is no row's fault.
};

}  // namespace

std::vector<absl::StatusOr<Value>> RunBatch(const Implementation& function,
                                            absl::StatusOr<Value> batch, int64_t rows,
                                            const RandomKey& key, const CancelToken& cancel) try {
  if (!batch.ok()) return std::vector<absl::StatusOr<Value>>(rows, batch.status());
  std::vector<absl::StatusOr<Value>> results;
  results.reserve(rows);
  BatchRun(function, key, cancel).AddResults(*std::move(batch), rows, results);
  return results;
} catch (...) {
  return std::vector<absl::StatusOr<Value>>(rows, StatusFromCurrentException());
}

}  // namespace muster::serving::internal

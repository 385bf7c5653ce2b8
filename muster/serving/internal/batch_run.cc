#include "muster/serving/internal/batch_run.h"

#include <utility>

#include "muster/serving/internal/rows.h"

namespace muster::serving::internal {
namespace {

using Rows = std::span<const Value* const>;

class BatchRun {
 public:
  BatchRun(const Implementation& function, const RandomKey& key, const CancelToken& cancel)
      : function_(function), key_(key), cancel_(cancel) {}

  void AddResults(Rows rows, std::vector<absl::StatusOr<Value>>& results) {
    const absl::StatusOr<Value> batch = Run(rows);
    if (!batch.ok() && rows.size() > 1 && MayRetry()) {
      const size_t half = rows.size() / 2;
      BatchRun(function_, key_.Derive(0), cancel_).AddResults(rows.first(half), results);
      BatchRun(function_, key_.Derive(1), cancel_).AddResults(rows.subspan(half), results);
      return;
    }
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      results.push_back(batch.ok() ? absl::StatusOr<Value>(RowOf(*batch, i)) : batch.status());
    }
  }

 private:
  bool MayRetry() const {
    return function_.repeatable && function_.run_short && !misshapen_ && !cancel_.cancelled();
  }

  absl::StatusOr<Value> Run(Rows rows) {
    if (std::ssize(rows) == function_.batch_size) return Stacked(function_.run, rows);
    absl::StatusOr<Value> batch = Stacked(function_.run_short, rows);
    if (batch.ok()) return batch;
    if (function_.repeatable) {
      if (std::optional<Value> padded = Padded(rows)) return *std::move(padded);
    }
    return Annotate(batch.status(), "in a batch with ", rows.size(), " of its ",
                    function_.batch_size, " rows");
  }

  absl::StatusOr<Value> Stacked(const Implementation::Run& run, Rows rows) {
    misshapen_ = false;
    MUSTER_ASSIGN_OR_RETURN(Value arguments, StackRows(rows));
    MUSTER_ASSIGN_OR_RETURN(Value result, run(std::move(arguments), key_, cancel_));
    const absl::Status status = CheckRows(result, std::ssize(rows));
    misshapen_ = !status.ok();
    MUSTER_RETURN_IF_ERROR(status);
    return result;
  }

  // Nothing unless two different paddings give the real rows the same bits.
  std::optional<Value> Padded(Rows rows) {
    const auto with = [&](const Value& padding) -> absl::StatusOr<Value> {
      std::vector<const Value*> all(rows.begin(), rows.end());
      all.resize(function_.batch_size, &padding);
      MUSTER_ASSIGN_OR_RETURN(const Value result, Stacked(function_.run, all));
      return FirstRows(result, std::ssize(rows));
    };
    const absl::StatusOr<Value> repeated = with(*rows[0]);
    const absl::StatusOr<Value> other = Unlike(*rows[0]);
    if (!repeated.ok() || !other.ok() || with(*other) != repeated) return std::nullopt;
    return *repeated;
  }

  const Implementation& function_;
  const RandomKey key_;
  const CancelToken& cancel_;
  bool misshapen_ = false;  // The last run's result had the wrong rows, which is no row's fault.
};

}  // namespace

std::vector<absl::StatusOr<Value>> RunBatch(const Implementation& function, Rows rows,
                                            const RandomKey& key, const CancelToken& cancel) try {
  std::vector<absl::StatusOr<Value>> results;
  results.reserve(rows.size());
  BatchRun(function, key, cancel).AddResults(rows, results);
  return results;
} catch (...) {
  return std::vector<absl::StatusOr<Value>>(rows.size(), StatusFromCurrentException());
}

}  // namespace muster::serving::internal

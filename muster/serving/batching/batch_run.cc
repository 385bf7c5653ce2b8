#include "muster/serving/batching/batch_run.h"

#include <algorithm>
#include <utility>

#include "muster/serving/batching/rows.h"

namespace muster::serving::internal {
namespace {

using Results = std::vector<absl::StatusOr<Value>>;

// What one run gave for consecutive rows of a batch. A result may have padding after them.
struct Segment {
  int64_t rows;
  absl::StatusOr<Value> result;
};

class BatchRun {
 public:
  BatchRun(const Implementation& function, const RandomKey& key, const CancelToken& cancel)
      : function_(function), policy_(function.batches), key_(key), cancel_(cancel) {}

  void AddSegments(Value arguments, int64_t rows, std::vector<Segment>& segments) {
    // Unless they are needed again, the function may overwrite them.
    const Value kept = MayRetry() ? arguments : Value();
    absl::StatusOr<Value> batch = Run(std::move(arguments), rows);
    if (batch.ok() || rows == 1 || !MayRetry()) return segments.push_back({rows, std::move(batch)});
    const int64_t half = rows / 2;
    BatchRun(function_, key_.Derive(0), cancel_).AddSegments(RowsOf(kept, 0, half), half, segments);
    BatchRun(function_, key_.Derive(1), cancel_)
        .AddSegments(RowsOf(kept, half, rows - half), rows - half, segments);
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
    std::vector<const Value*> parts(1 + policy_.size - rows, &padding);
    std::vector<Share> shares(parts.size());
    parts[0] = &arguments;
    shares[0] = {.rows = rows, .is_slice = true};
    MUSTER_ASSIGN_OR_RETURN(Value full, JoinRows(parts, shares));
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

// Hands out the rows of segments in order.
class SegmentReader {
 public:
  explicit SegmentReader(std::span<const Segment> segments) : segments_(segments) {}

  absl::StatusOr<Value> Take(const Share& share) {
    if (!share.is_slice) return TakeFromOne(share);
    std::vector<Value> parts;
    absl::Status status;
    for (int64_t left = share.rows; left > 0;) {
      const int64_t rows = std::min(left, segments_[0].rows - taken_);
      absl::StatusOr<Value> part = TakeFromOne({.rows = rows, .is_slice = true});
      status.Update(part.status());
      if (part.ok()) parts.push_back(*std::move(part));
      left -= rows;
    }
    MUSTER_RETURN_IF_ERROR(status);
    return JoinResults(parts);
  }

 private:
  absl::StatusOr<Value> TakeFromOne(const Share& share) {
    const Segment& segment = segments_[0];
    const int64_t first = taken_;
    taken_ += share.rows;
    if (taken_ == segment.rows) {
      segments_ = segments_.subspan(1);
      taken_ = 0;
    }
    if (!segment.result.ok()) return segment.result.status();
    return share.is_slice ? RowsOf(*segment.result, first, share.rows)
                          : RowOf(*segment.result, first);
  }

  std::span<const Segment> segments_;
  int64_t taken_ = 0;  // Of the first segment's rows.
};

}  // namespace

Results RunBatch(const Implementation& function, absl::StatusOr<Value> batch,
                 std::span<const Share> shares, const RandomKey& key,
                 const CancelToken& cancel) try {
  if (!batch.ok()) return Results(shares.size(), batch.status());
  std::vector<Segment> segments;
  BatchRun(function, key, cancel).AddSegments(*std::move(batch), CountRows(shares), segments);
  SegmentReader reader(segments);
  Results results;
  results.reserve(shares.size());
  for (const Share& share : shares) results.push_back(reader.Take(share));
  return results;
} catch (...) {
  return Results(shares.size(), StatusFromCurrentException());
}

}  // namespace muster::serving::internal

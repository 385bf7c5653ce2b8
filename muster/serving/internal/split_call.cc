#include "muster/serving/internal/split_call.h"

#include <array>
#include <mutex>
#include <span>

#include "muster/base/status.h"
#include "muster/serving/batching/rows.h"

namespace muster::serving::internal {
namespace {

// The caller of both parts, whose ids are 0 and 1.
class ResultJoiner final : public Caller {
 public:
  explicit ResultJoiner(std::shared_ptr<Call> slice) : slice_(std::move(slice)) {}

  // The parts are in different batches, so each is answered on its own.
  void Answer(std::span<const std::shared_ptr<Call>> calls,
              std::span<const absl::StatusOr<Value>> results) override {
    const absl::StatusOr<Value>& result = results[0];
    {
      const std::lock_guard lock(mutex_);
      if (unanswered_ == 0) return;
      unanswered_ = result.ok() ? unanswered_ - 1 : 0;
      if (result.ok()) parts_[calls[0]->id] = *result;
      if (unanswered_ > 0) return;
    }
    if (!result.ok()) slice_->function->Withdraw(*slice_, result.status());
    const absl::StatusOr<Value> whole = result.ok() ? Join() : result;
    slice_->caller->Answer({&slice_, 1}, {&whole, 1});
  }

 private:
  absl::StatusOr<Value> Join() const try { return JoinResults(parts_); } catch (...) {
    return StatusFromCurrentException();
  }

  const std::shared_ptr<Call> slice_;
  std::mutex mutex_;
  int unanswered_ = 2;
  std::array<Value, 2> parts_;
};

}  // namespace

std::pair<std::shared_ptr<Call>, std::shared_ptr<Call>> SplitCall(
    const std::shared_ptr<Call>& slice, int64_t rows) {
  const auto joiner = std::make_shared<ResultJoiner>(slice);
  const Value arguments = std::exchange(slice->arguments, Value());
  const auto make_part = [&](uint64_t index, int64_t first, int64_t count) {
    auto part = std::make_shared<Call>(Call{.id = index,
                                            .caller = joiner,
                                            .function = slice->function,
                                            .arguments = RowsOf(arguments, first, count),
                                            .bytes = slice->bytes / slice->share.rows * count,
                                            .share = {.rows = count, .is_slice = true}});
    slice->parts[index] = part;
    return part;
  };
  return {make_part(0, 0, rows), make_part(1, rows, slice->share.rows - rows)};
}

}  // namespace muster::serving::internal

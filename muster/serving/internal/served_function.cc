#include "muster/serving/internal/served_function.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "muster/base/support/coroutine.h"
#include "muster/base/support/timer.h"
#include "muster/rpc/support/call_meter.h"
#include "muster/serving/batching/batch_run.h"
#include "muster/serving/batching/rows.h"
#include "muster/serving/internal/mailbox.h"
#include "muster/serving/internal/split_call.h"

namespace muster::serving::internal {
namespace {

// About what it costs to wake another thread. Work below this is done where its call arrives.
constexpr std::chrono::microseconds kQuickRun(40);

// Small rows are stacked where the last one arrives. They are then freed by the thread that made
// them, which reuses their memory while it is in its cache.
constexpr size_t kMostBytesStackedOnArrival = 512 << 10;

constexpr size_t kMostAnsweredTogether = 64;

}  // namespace

// The calls of one run: rows and slices to be joined, or one call with whole arguments. It changes
// only under the function's lock, and its calls are fixed once it stops filling.
struct Batch {
  std::vector<std::shared_ptr<Call>> calls;
  int64_t rows = 0;
  size_t bytes = 0;
  size_t wanted = 0;  // The calls that are not withdrawn.
  bool of_rows = false;
  bool filling = false;
  std::vector<int64_t> shapes;
  ::muster::internal::Timer max_wait;
  CancelSource cancel;
  std::optional<absl::StatusOr<Value>> stacked;  // It belongs to the run.

  std::vector<Share> shares() const {
    std::vector<Share> all;
    all.reserve(calls.size());
    for (const std::shared_ptr<Call>& call : calls) all.push_back(call->share);
    return all;
  }

  // Moves the calls' arguments into `stacked`.
  void Stack() try {
    std::vector<const Value*> parts;
    parts.reserve(calls.size());
    for (const std::shared_ptr<Call>& call : calls) parts.push_back(&call->arguments);
    stacked = JoinRows(parts, shares());
    for (const std::shared_ptr<Call>& call : calls) call->arguments = Value();
  } catch (...) {
    stacked = StatusFromCurrentException();
  }
};

ServedFunction::ServedFunction(std::string name, Implementation implementation,
                               const BindOptions& options, std::shared_ptr<Runtime> runtime)
    : info_{std::move(name), implementation.signature, implementation.batches.size},
      checker_(info_, implementation.batches),
      options_(options),
      runtime_(std::move(runtime)),
      implementation_(std::move(implementation)) {}

absl::Status ServedFunction::Submit(const std::shared_ptr<Call>& call) {
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Share> share, checker_.Fit(call->arguments));
  Shapes shapes;
  if (share) AppendShapes(call->arguments, /*first_axis=*/share->is_slice ? 1 : 0, shapes);

  std::unique_lock lock(mutex_);
  if (call->withdrawn) return absl::OkStatus();
  MUSTER_RETURN_IF_ERROR(Admit(*call));
  call->share = share.value_or(Share());
  std::shared_ptr<Batch> batch = share ? FillingBatch(shapes) : std::make_shared<Batch>();
  const int64_t room = info_.batch_size - batch->rows;
  if (!share) {
    Add(call, *batch);
  } else if (share->rows <= room) {
    Add(call, *batch);
    if (share->rows < room) return absl::OkStatus();
    StopFilling(*batch);
  } else {
    // If slices stayed whole, those whose sizes do not add up to a batch would wait for ever. A
    // slice is smaller than a batch, so its second part does not fill the next one.
    const auto [first, second] = SplitCall(call, room);
    Add(first, *batch);
    StopFilling(*batch);
    Add(second, *FillingBatch(shapes));
  }
  lock.unlock();
  Start(std::move(batch));
  return absl::OkStatus();
}

absl::Status ServedFunction::Admit(const Call& call) const {
  if (!implementation_.run) return absl::UnavailableError("the server was destroyed");
  if (pending_calls_ >= std::max<size_t>(info_.batch_size, 1)) {
    if (pending_calls_ >= options_.max_pending_calls) {
      return ResourceExhausted(Quote(info_.name), " is overloaded: it has ", pending_calls_,
                               " calls pending, and max_pending_calls is ",
                               options_.max_pending_calls);
    }
    if (pending_bytes_ + call.bytes > options_.max_pending_bytes) {
      return ResourceExhausted(
          Quote(info_.name), " is overloaded: it would have ", pending_bytes_ + call.bytes,
          " bytes pending, and max_pending_bytes is ", options_.max_pending_bytes);
    }
  }
  return absl::OkStatus();
}

void ServedFunction::Add(const std::shared_ptr<Call>& call, Batch& batch) {
  batch.calls.push_back(call);
  batch.rows += call->share.rows;
  batch.bytes += call->bytes;
  ++batch.wanted;
  call->batch = &batch;
  ++pending_calls_;
  pending_bytes_ += call->bytes;
}

std::shared_ptr<Batch>& ServedFunction::FillingBatch(const Shapes& shapes) {
  std::shared_ptr<Batch>& batch = filling_[shapes];
  if (batch) return batch;
  batch = std::make_shared<Batch>();
  batch->of_rows = batch->filling = true;
  batch->shapes = shapes;
  const absl::Duration wait = implementation_.batches.max_wait;
  if (wait == absl::InfiniteDuration()) return batch;
  batch->max_wait = {wait, [function = weak_from_this(), due = std::weak_ptr(batch)] {
                       const std::shared_ptr<ServedFunction> self = function.lock();
                       const std::shared_ptr<Batch> late = due.lock();
                       if (self && late) self->StartIfFilling(late);
                     }};
  return batch;
}

// Destroys the batch, unless something else holds it.
void ServedFunction::StopFilling(Batch& batch) {
  batch.filling = false;
  batch.max_wait = {};
  filling_.erase(filling_.find(batch.shapes));
}

void ServedFunction::StartIfFilling(const std::shared_ptr<Batch>& batch) {
  {
    const std::lock_guard lock(mutex_);
    if (!batch->filling) return;
    StopFilling(*batch);
  }
  Start(batch);
}

void ServedFunction::Withdraw(Call& call, const absl::Status& reason) {
  std::unique_lock lock(mutex_);
  if (std::exchange(call.withdrawn, true)) return;
  if (call.batch == nullptr) {
    const std::array parts = {call.parts[0].lock(), call.parts[1].lock()};
    lock.unlock();
    for (const std::shared_ptr<Call>& part : parts) {
      if (part) Withdraw(*part, reason);
    }
    return;
  }
  Batch& batch = *std::exchange(call.batch, nullptr);
  --batch.wanted;
  if (batch.filling) {
    --pending_calls_;
    pending_bytes_ -= call.bytes;
    batch.rows -= call.share.rows;
    batch.bytes -= call.bytes;
    std::erase_if(batch.calls, [&](const auto& other) { return other.get() == &call; });
    if (batch.wanted == 0) StopFilling(batch);
    if (pending_calls_ == 0) became_idle_.notify_all();
  } else if (batch.wanted == 0) {
    const CancelSource cancel = batch.cancel;
    lock.unlock();
    cancel.Cancel(reason);
  }
}

void ServedFunction::Start(std::shared_ptr<Batch> batch) {
  if (batch->of_rows && batch->bytes <= kMostBytesStackedOnArrival) batch->Stack();
  const Pace pace = implementation_.pace;
  if (pace == Pace::kBounded && batch->bytes < quick_bytes_.load(std::memory_order_relaxed)) {
    return RunOnCoroutine(batch);
  }
  if (pace == Pace::kMayBlock) {
    runtime_->callables.PostBlocking([self = shared_from_this(), batch = std::move(batch)] {
      const CallableScope scope(batch->cancel.token());
      self->Run(*batch);
    });
  } else {
    runtime_->engine.options().scheduler->Post(
        [self = shared_from_this(), batch = std::move(batch)] { self->RunOnCoroutine(batch); });
  }
}

void ServedFunction::RunOnCoroutine(const std::shared_ptr<Batch>& batch) {
  const absl::Status started =
      ::muster::internal::StartCoroutine(runtime_->engine.options().scheduler,
                                         [self = shared_from_this(), batch] { self->Run(*batch); });
  if (!started.ok())
    Finish(*batch, std::vector<absl::StatusOr<Value>>(batch->calls.size(), started));
}

void ServedFunction::Run(Batch& batch) {
  const CancelToken& cancel = batch.cancel.token();
  const auto key_for = [&](const Value& arguments) {
    const std::optional<Computation>& function = implementation_.computation;
    return function ? runtime_->NextKey(*function, arguments) : RandomKey();
  };
  ::muster::internal::MeteredCall metered;
  metered.Start(::muster::internal::ComputationMeter(), info_.name);
  const auto start = std::chrono::steady_clock::now();
  std::vector<absl::StatusOr<Value>> results;
  if (cancel.cancelled()) {
    results.assign(batch.calls.size(), cancel.status());
  } else if (batch.of_rows) {
    if (!batch.stacked) batch.Stack();
    const RandomKey key = batch.stacked->ok() ? key_for(**batch.stacked) : RandomKey();
    results = RunBatch(implementation_, *std::move(batch.stacked), batch.shares(), key, cancel);
  } else {
    const RandomKey key = key_for(batch.calls[0]->arguments);
    results.push_back(implementation_.run(std::move(batch.calls[0]->arguments), key, cancel));
  }
  // A run that fails may have stopped short of the slow part.
  const bool quick = results[0].ok() && std::chrono::steady_clock::now() - start < kQuickRun;
  quick_bytes_.store(quick ? 2 * batch.bytes : 0, std::memory_order_relaxed);
  metered.End(results[0].status().code());
  Finish(batch, results);
}

void ServedFunction::Finish(Batch& batch, std::span<const absl::StatusOr<Value>> results) {
  {
    // Before the answers, so that a caller's next call finds the room that this one took.
    const std::lock_guard lock(mutex_);
    for (const std::shared_ptr<Call>& call : batch.calls) call->batch = nullptr;
    pending_calls_ -= batch.calls.size();
    pending_bytes_ -= batch.bytes;
    ++finished_runs_;
    if (pending_calls_ == 0) became_idle_.notify_all();
  }
  const Cork cork;
  for (std::span<const std::shared_ptr<Call>> calls = batch.calls; !calls.empty();) {
    size_t count = 1;
    while (count < std::min(calls.size(), kMostAnsweredTogether) &&
           calls[count]->caller == calls[0]->caller) {
      ++count;
    }
    calls[0]->caller->Answer(calls.first(count), results.first(count));
    calls = calls.subspan(count);
    results = results.subspan(count);
  }
}

void ServedFunction::Retire() {
  Implementation retired;  // What it owns is destroyed outside the lock.
  std::unique_lock lock(mutex_);
  became_idle_.wait(lock, [this] { return pending_calls_ == 0; });
  std::swap(retired, implementation_);
}

void ServedFunction::AddTo(Server::Stats& stats) const {
  const std::lock_guard lock(mutex_);
  size_t waiting = 0;
  for (const auto& [shapes, batch] : filling_) waiting += batch->calls.size();
  stats.waiting_calls += waiting;
  stats.running_calls += pending_calls_ - waiting;
  stats.finished_runs += finished_runs_;
}

std::vector<FunctionInfo> Describe(const FunctionTable& functions) {
  std::vector<FunctionInfo> all;
  for (const auto& [name, function] : functions) all.push_back(function->info());
  return all;
}

Server::Stats Tally(const FunctionTable& functions) {
  Server::Stats total;
  for (const auto& [name, function] : functions) function->AddTo(total);
  return total;
}

}  // namespace muster::serving::internal

#include "muster/executors/tracing.h"

#include <atomic>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"

namespace muster {
namespace {

Trace::Event Begin(std::string_view method) { return {.method = method, .start = absl::Now()}; }

// Numbers the values of one tracing executor, and adds its events to the trace.
class Recorder {
 public:
  explicit Recorder(std::shared_ptr<Trace> trace) : trace_(std::move(trace)) {}

  void End(Trace::Event event, absl::Status status = {}) {
    event.duration = absl::Now() - event.start;
    event.status = std::move(status);
    trace_->Add(std::move(event));
  }

  // Returns the number of the value that was made.
  uint64_t EndCreation(Trace::Event event) {
    const uint64_t number = ++values_;
    event.value = number;
    End(std::move(event));
    return number;
  }

 private:
  const std::shared_ptr<Trace> trace_;
  std::atomic<uint64_t> values_ = 0;
};

class TracingCaller final : public DirectCaller {
 public:
  TracingCaller(std::shared_ptr<DirectCaller> child, std::shared_ptr<Recorder> recorder)
      : child_(std::move(child)), recorder_(std::move(recorder)) {}

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override try {
    std::vector<uint64_t> inputs(argument ? 2 : 1);
    if (argument) inputs[1] = recorder_->EndCreation(Begin("CreateValue"));
    inputs[0] = recorder_->EndCreation(Begin("CreateValue"));
    const uint64_t call = recorder_->EndCreation(
        {.method = "CreateCall", .inputs = std::move(inputs), .start = absl::Now()});

    Trace::Event compute = Begin("Compute");
    compute.value = call;
    absl::StatusOr<Value> result = child_->Call(function, std::move(argument), key, cancel);
    recorder_->End(std::move(compute), result.status());
    return result;
  } catch (...) {
    return StatusFromCurrentException();
  }

 private:
  const std::shared_ptr<DirectCaller> child_;
  const std::shared_ptr<Recorder> recorder_;
};

class TracingExecutor final : public Executor {
 public:
  TracingExecutor(std::shared_ptr<Executor> child, std::shared_ptr<Trace> trace)
      : child_(std::move(child)), recorder_(std::make_shared<Recorder>(std::move(trace))) {}

  Handle CreateValue(Value value) override {
    Trace::Event event = Begin("CreateValue");
    return End(event, child_->CreateValue(std::move(value)));
  }

  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    Trace::Event event = Begin("CreateCall");
    function = Open(function, event);
    if (argument) argument = Open(*argument, event);
    return End(event, child_->CreateCall(std::move(function), std::move(argument), options));
  }

  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    Trace::Event event = Begin("CreateTuple");
    for (Handle& element : elements) element = Open(element, event);
    return End(event, child_->CreateTuple(std::move(elements), std::move(names)));
  }

  Handle CreateSelection(Handle source, Selector selector) override {
    Trace::Event event = Begin("CreateSelection");
    source = Open(source, event);
    return End(event, child_->CreateSelection(std::move(source), std::move(selector)));
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    Trace::Event event = Begin("Compute");
    value = Open(value, event);
    event.value = std::exchange(event.inputs, {})[0];
    Promise<Value> promise;
    Pending<Value> pending = promise.pending();
    child_->Compute(std::move(value), cancel)
        .OnReady([recorder = recorder_, event = std::move(event),
                  promise = std::move(promise)](absl::StatusOr<Value> result) mutable {
          recorder->End(std::move(event), result.status());
          promise.Set(std::move(result));
        });
    return pending;
  }

  void Close() override {
    Trace::Event event = Begin("Close");
    child_->Close();
    recorder_->End(std::move(event));
  }

  std::shared_ptr<DirectCaller> direct_caller() override {
    std::shared_ptr<DirectCaller> below = child_->direct_caller();
    return below ? std::make_shared<TracingCaller>(std::move(below), recorder_) : nullptr;
  }

 private:
  struct State final : Handle::State {
    Handle in_child;
    uint64_t number = 0;
  };

  // A handle that is not ours is passed on empty, so that the child reports the error.
  static Handle Open(const Handle& handle, Trace::Event& event) {
    const std::shared_ptr<State> state = handle.As<State>();
    event.inputs.push_back(state ? state->number : 0);
    return state ? state->in_child : Handle();
  }

  Handle End(Trace::Event& event, Handle in_child) {
    auto state = std::make_shared<State>();
    state->in_child = std::move(in_child);
    state->number = recorder_->EndCreation(std::move(event));
    return Handle(std::move(state));
  }

  const std::shared_ptr<Executor> child_;
  const std::shared_ptr<Recorder> recorder_;
};

}  // namespace

void Trace::Add(Event event) {
  const std::lock_guard lock(mutex_);
  events_.push_back(std::move(event));
  if (events_.size() > max_events_) events_.pop_front();
}

std::vector<Trace::Event> Trace::events() const {
  const std::lock_guard lock(mutex_);
  return {events_.begin(), events_.end()};
}

std::shared_ptr<Executor> MakeTracingExecutor(std::shared_ptr<Executor> child,
                                              std::shared_ptr<Trace> trace) {
  return std::make_shared<TracingExecutor>(std::move(child), std::move(trace));
}

}  // namespace muster

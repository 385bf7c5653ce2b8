#include "muster/executors/tracing.h"

#include <atomic>
#include <utility>

#include "absl/time/clock.h"

namespace muster {
namespace {

class TracingExecutor final : public Executor {
 public:
  TracingExecutor(std::shared_ptr<Executor> child, std::shared_ptr<Trace> trace)
      : child_(std::move(child)), trace_(std::move(trace)) {}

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
        .OnReady([trace = trace_, event = std::move(event),
                  promise = std::move(promise)](absl::StatusOr<Value> result) mutable {
          event.duration = absl::Now() - event.start;
          event.status = result.status();
          trace->Add(std::move(event));
          promise.Set(std::move(result));
        });
    return pending;
  }

  void Close() override {
    Trace::Event event = Begin("Close");
    child_->Close();
    event.duration = absl::Now() - event.start;
    trace_->Add(std::move(event));
  }

 private:
  struct State final : Handle::State {
    Handle in_child;
    uint64_t number = 0;
  };

  static Trace::Event Begin(std::string_view method) {
    return {.method = method, .start = absl::Now()};
  }

  // The child reports a handle that is not ours, which it gets empty.
  static Handle Open(const Handle& handle, Trace::Event& event) {
    const std::shared_ptr<State> state = handle.As<State>();
    event.inputs.push_back(state ? state->number : 0);
    return state ? state->in_child : Handle();
  }

  Handle End(Trace::Event& event, Handle in_child) {
    auto state = std::make_shared<State>();
    state->in_child = std::move(in_child);
    state->number = event.value = ++values_;
    event.duration = absl::Now() - event.start;
    trace_->Add(std::move(event));
    return Handle(std::move(state));
  }

  const std::shared_ptr<Executor> child_;
  const std::shared_ptr<Trace> trace_;
  std::atomic<uint64_t> values_ = 0;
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

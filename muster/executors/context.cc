#include "muster/executors/context.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "muster/base/status.h"
#include "muster/base/support/system/fork.h"
#include "muster/engine/support/engine.h"
#include "muster/executors/eager/sequence_intrinsics.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/support/invocation_key.h"
#include "muster/kernels/standard_ops.h"

namespace muster {
namespace {

// Executors give one member a client for some values whose type says that they are all equal.
Value CollapseAllEqual(Value value, const Type& type) {
  if (!value.HasPlacement()) return value;
  if (value.is_federated()) {
    const bool collapses = type.is_federated() && type.all_equal() && !value.all_equal();
    return collapses && !value.members().empty() ? Value::AtAllClients(value.member()) : value;
  }
  if (!type.is_tuple() || type.elements().size() != value.elements().size()) return value;
  const Names names = value.names();
  std::vector<Value> elements = std::move(value).TakeParts();
  for (size_t i = 0; i < elements.size(); ++i) {
    elements[i] = CollapseAllEqual(std::move(elements[i]), type.elements()[i]);
  }
  return Value::Tuple(std::move(elements), names);
}

bool IsFunction(const Computation& computation) {
  if (computation.type()) return computation.type()->is_function();
  return computation.As<Computation::Lambda>() != nullptr ||
         computation.As<Computation::Leaf>() != nullptr;
}

absl::StatusOr<Cardinalities> CardinalitiesOf(const std::optional<Value>& argument,
                                              std::optional<int64_t> num_clients) {
  MUSTER_ASSIGN_OR_RETURN(Cardinalities inferred,
                          argument ? InferCardinalities(*argument) : Cardinalities());
  if (!num_clients) return inferred;
  if (inferred.empty())
    return *num_clients == 0 ? inferred : Cardinalities{{Placement::kClients, *num_clients}};
  if (inferred[Placement::kClients] == *num_clients) return inferred;
  return InvalidArgument("num_clients is ", *num_clients, ", but the argument has ",
                         inferred[Placement::kClients], " clients");
}

// Whether the value has a list of clients' members, even an empty one.
bool ListsClients(const Value& value) {
  if (!value.HasPlacement()) return false;
  return value.is_tuple() ? std::ranges::any_of(value.elements(), ListsClients)
                          : !value.all_equal();
}

// Starts the call, unless the stack has no clients. A factory may give its stacks a number of its
// own, and only the stack knows that: it accepts an empty list of members only if it has none.
Pending<Value> CallIfThereAreClients(Executor& executor, const CancelToken& cancel,
                                     absl::AnyInvocable<Pending<Value>()> call) {
  Promise<Value> promise;
  Pending<Value> result = promise.pending();
  executor.Compute(executor.CreateValue(Value::AtClients({})), cancel)
      .OnReady([promise = std::move(promise),
                call = std::move(call)](const absl::StatusOr<Value>& nobody) mutable {
        if (nobody.ok()) {
          return promise.Set(InvalidArgument(
              "the computation needs clients, but nothing says how many there are; set "
              "num_clients (--clients), or pass a value with a member for each client"));
        }
        call().OnReady([promise = std::move(promise)](absl::StatusOr<Value> value) mutable {
          promise.Set(std::move(value));
        });
      });
  return result;
}

struct Defaults {
  std::mutex mutex;
  std::optional<Context> context;
};

Defaults& ProcessDefaults() {
  static auto* const defaults = new Defaults;
  return *defaults;
}

void ReplaceDefault(std::optional<Context> context) {
  const std::lock_guard lock(ProcessDefaults().mutex);
  ProcessDefaults().context.swap(context);
}

thread_local const Context* scoped_context = nullptr;

}  // namespace

struct Context::State {
  std::shared_ptr<ExecutorFactory> factory;
  std::optional<uint64_t> seed;
  std::atomic<uint64_t> invocations = 0;
};

Context::Context(std::shared_ptr<ExecutorFactory> factory, std::optional<uint64_t> seed)
    : state_(std::make_shared<State>()) {
  state_->factory = std::move(factory);
  state_->seed = seed;
}

Pending<Value> Context::InvokeAsync(const Computation& computation, std::optional<Value> argument,
                                    const InvokeOptions& options) const try {
  if (!state_->factory) return InvalidArgument("the context has no factory");
  MUSTER_RETURN_IF_ERROR(internal::CheckNotForked());
  const uint64_t invocation = state_->invocations++;
  std::optional<Type> type = computation.type();
  Computation function = computation;
  if (!argument && !IsFunction(computation)) {
    if (type) type = Type::Function(std::nullopt, *type);
    function = Computation(Computation::Lambda{"", computation}, type);
  }
  const bool typed = type && type->is_function();
  if (typed && argument && type->parameter() != nullptr) {
    MUSTER_RETURN_IF_ERROR(argument->CheckType(*type->parameter()));
  }
  MUSTER_ASSIGN_OR_RETURN(const Cardinalities cardinalities,
                          CardinalitiesOf(argument, options.num_clients));
  MUSTER_ASSIGN_OR_RETURN(const std::shared_ptr<Executor> executor,
                          state_->factory->Create(cardinalities));

  const RandomKey key = options.key
                            ? *options.key
                            : internal::InvocationKey(state_->seed, invocation, function, argument);
  const bool lacks_count = !options.num_clients && !(argument && ListsClients(*argument)) &&
                           internal::TraitsOf(function).needs_clients;
  auto call = [executor, function, argument = std::move(argument), key,
               cancel = options.cancel]() mutable {
    return internal::CallThrough(*executor, function, std::move(argument), key, cancel);
  };
  return (lacks_count ? CallIfThereAreClients(*executor, options.cancel, std::move(call)) : call())
      .Then([executor, result = typed ? std::optional(type->result())
                                      : std::nullopt](Value value) -> absl::StatusOr<Value> {
        if (!result) return value;
        return CollapseAllEqual(std::move(value).WithNamesFrom(*result), *result);
      });
} catch (...) {
  return StatusFromCurrentException();
}

absl::StatusOr<Value> Context::Invoke(const Computation& computation, std::optional<Value> argument,
                                      const InvokeOptions& options) const {
  MUSTER_RETURN_IF_ERROR(CheckMayWait());
  return InvokeAsync(computation, std::move(argument), options).Wait();
}

DeviceUse Context::device_use() const {
  return state_->factory ? state_->factory->device_use() : DeviceUse();
}

Context DefaultContext() {
  if (scoped_context != nullptr) return *scoped_context;
  const std::lock_guard lock(ProcessDefaults().mutex);
  std::optional<Context>& context = ProcessDefaults().context;
  if (!context) context.emplace(MakeLocalExecutorFactory().value_or(nullptr));
  return *context;
}

void SetDefaultContext(Context context) { ReplaceDefault(std::move(context)); }
void ResetDefaultContext() { ReplaceDefault(std::nullopt); }

ScopedContext::ScopedContext(Context context)
    : context_(std::move(context)), outer_(std::exchange(scoped_context, &context_)) {}
ScopedContext::~ScopedContext() { scoped_context = outer_; }

absl::StatusOr<Value> Invoke(const Computation& computation, std::optional<Value> argument,
                             const InvokeOptions& options) {
  return DefaultContext().Invoke(computation, std::move(argument), options);
}

absl::StatusOr<std::vector<Value>> ReadSequence(const Sequence& sequence, int64_t limit,
                                                const CancelToken& cancel,
                                                EngineOptions engine) try {
  if (!engine.ops) engine.ops = StandardOps();
  internal::Engine reader(std::move(engine));
  internal::RunContext run(reader, cancel, RandomKey::Fresh());
  std::vector<Value> elements;
  MUSTER_RETURN_IF_ERROR(internal::ForEachElement(sequence, limit, run, [&](Value element) {
    elements.push_back(std::move(element));
    return absl::OkStatus();
  }));
  return elements;
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster

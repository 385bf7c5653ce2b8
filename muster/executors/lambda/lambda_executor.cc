#include <utility>

#include "muster/base/status.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/internal/tuples.h"
#include "muster/executors/lambda/evaluator.h"
#include "muster/executors/layers.h"
#include "muster/executors/support/call_directly.h"

namespace muster {
namespace {

using internal::Evaluator;
using internal::TermPointer;

class LambdaCaller final : public DirectCaller {
 public:
  explicit LambdaCaller(std::shared_ptr<DirectCaller> below) : below_(std::move(below)) {}

  absl::StatusOr<Value> Call(const Value& function, std::optional<Value> argument,
                             const RandomKey& key, const CancelToken& cancel) override {
    return internal::CallDirectly(*below_, function, std::move(argument), key, cancel);
  }

 private:
  const std::shared_ptr<DirectCaller> below_;
};

// Types are followed only here at the surface, to check arguments and to name results. The
// expressions inside a computation may have none.
class LambdaExecutor final : public Executor {
 public:
  explicit LambdaExecutor(std::shared_ptr<Executor> child) : child_(std::move(child)) {}

  Handle CreateValue(Value value) override {
    // A coordinator of TFF's sends intrinsics whose types are not those of their arguments.
    const bool has_type = value.is_computation() && internal::IntrinsicUri(value).empty();
    std::optional<Type> type = has_type ? value.computation().type() : std::nullopt;
    const RandomKey key = value.is_tensor() ? RandomKey() : RandomKey::Fresh();
    return Make(Evaluator(*child_, key).FromValue(std::move(value)), std::move(type));
  }

  Handle CreateCall(Handle function, std::optional<Handle> argument,
                    const CallOptions& options) override {
    const std::shared_ptr<const State> callee = Open(std::move(function));
    const std::shared_ptr<const State> given = argument ? Open(*std::move(argument)) : nullptr;
    const bool typed = callee->type && callee->type->is_function();
    if (typed && given && callee->type->parameter() != nullptr) {
      absl::Status fits = Check(*given, *callee->type->parameter());
      if (!fits.ok()) return Make(Evaluator::Failure(std::move(fits)));
    }
    Evaluator evaluator(*child_, internal::KeyOf(options));
    return Make(evaluator.Call(callee->term, given ? given->term : nullptr),
                typed ? std::optional(callee->type->result()) : std::nullopt);
  }

  Handle CreateTuple(std::vector<Handle> elements, Names names) override {
    auto tuple = std::make_shared<State>();
    std::vector<TermPointer> terms;
    for (Handle& element : elements) {
      terms.push_back(tuple->elements.emplace_back(Open(std::move(element)))->term);
    }
    tuple->owner = identity_;
    tuple->names = names;
    tuple->term = Evaluator::Tuple(std::move(terms), std::move(names));
    if (Evaluator::IsFailure(tuple->term)) tuple->elements.clear();
    return Handle(std::move(tuple));
  }

  Handle CreateSelection(Handle source, Selector selector) override {
    const std::shared_ptr<const State> tuple = Open(std::move(source));
    const bool typed = tuple->type && tuple->type->is_tuple();
    if (!typed && tuple->elements.empty()) {
      return Make(Evaluator(*child_, {}).Select(tuple->term, selector));
    }
    const absl::StatusOr<size_t> index =
        typed ? internal::ResolveSelector(selector, tuple->type->elements().size(),
                                          tuple->type->names())
              : internal::ResolveSelector(selector, tuple->elements.size(), tuple->names);
    if (!index.ok()) return Make(Evaluator::Failure(index.status()));
    if (!typed) return Handle(tuple->elements[*index]);
    return Make(Evaluator(*child_, {}).Select(tuple->term, *index),
                tuple->type->elements()[*index]);
  }

  Pending<Value> Compute(Handle value, const CancelToken& cancel) override {
    if (cancel.cancelled()) return cancel.status();
    const std::shared_ptr<const State> state = Open(std::move(value));
    return ComputeTerm(state->term, cancel).Then([state](Value result) -> absl::StatusOr<Value> {
      return Name(std::move(result), *state);
    });
  }

  void Close() override { child_->Close(); }

  std::shared_ptr<DirectCaller> direct_caller() override {
    std::shared_ptr<DirectCaller> below = child_->direct_caller();
    return below ? std::make_shared<LambdaCaller>(std::move(below)) : nullptr;
  }

 private:
  struct State final : Handle::State {
    std::shared_ptr<const void> owner;
    TermPointer term;
    std::optional<Type> type;

    // From CreateTuple, which keeps each element's type.
    std::vector<std::shared_ptr<State>> elements;
    Names names;
  };

  Handle Make(TermPointer term, std::optional<Type> type = std::nullopt) const {
    auto state = std::make_shared<State>();
    state->owner = identity_;
    state->term = std::move(term);
    state->type = std::move(type);
    return Handle(std::move(state));
  }

  std::shared_ptr<State> Open(Handle handle) const {
    std::shared_ptr<State> state = std::move(handle).As<State>();
    if (state && state->owner == identity_) return state;
    return Make(Evaluator::Failure(internal::ForeignHandle())).As<State>();
  }

  static absl::Status Check(const State& argument, const Type& parameter) {
    if (Evaluator::IsFailure(argument.term)) return absl::OkStatus();
    if (argument.type) {
      if (parameter.IsAssignableFrom(*argument.type)) return absl::OkStatus();
      return InvalidArgument("expected a value of type ", parameter, ", but got ", *argument.type);
    }
    MUSTER_RETURN_IF_ERROR(Evaluator::CheckType(argument.term, parameter));
    if (!parameter.is_tuple() || parameter.elements().size() != argument.elements.size()) {
      return absl::OkStatus();
    }
    for (size_t i = 0; i < argument.elements.size(); ++i) {
      const State& element = *argument.elements[i];
      if (element.type || !element.elements.empty()) {
        MUSTER_RETURN_IF_ERROR(Check(element, parameter.elements()[i]));
      }
    }
    return absl::OkStatus();
  }

  static Value Name(Value value, const State& state) {
    if (state.type) return std::move(value).WithNamesFrom(*state.type);
    const size_t count = state.elements.size();
    if (count == 0 || !value.is_tuple() || value.elements().size() != count) return value;
    std::vector<Value> elements = std::move(value).TakeParts();
    for (size_t i = 0; i < count; ++i)
      elements[i] = Name(std::move(elements[i]), *state.elements[i]);
    return Value::Tuple(std::move(elements), state.names);
  }

  Pending<Value> ComputeTerm(const TermPointer& term, const CancelToken& cancel) {
    // A federated value goes to the child even if it is plain, to be checked against the clients.
    std::optional<absl::StatusOr<Value>> plain = Evaluator::ToValue(term);
    if (plain && (!plain->ok() || !(*plain)->HasPlacement())) return *std::move(plain);
    absl::StatusOr<Handle> handle = Evaluator(*child_, {}).ToHandle(term);
    if (!handle.ok()) return handle.status();
    return child_->Compute(*std::move(handle), cancel);
  }

  const std::shared_ptr<Executor> child_;
  const std::shared_ptr<const void> identity_ = std::make_shared<char>();
};

}  // namespace

std::shared_ptr<Executor> MakeLambdaExecutor(std::shared_ptr<Executor> child) {
  return std::make_shared<LambdaExecutor>(std::move(child));
}

}  // namespace muster

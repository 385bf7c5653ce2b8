#include "muster/executors/lambda/evaluator.h"

#include <algorithm>
#include <mutex>
#include <utility>
#include <variant>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "muster/base/status.h"
#include "muster/base/support/mix.h"
#include "muster/base/support/overloaded.h"
#include "muster/base/support/ownership.h"
#include "muster/base/support/turns.h"
#include "muster/executors/eager/builtins.h"
#include "muster/executors/internal/computation_traits.h"
#include "muster/executors/internal/tuples.h"
#include "muster/executors/support/call_directly.h"

namespace muster::internal {

struct Term {
  enum class Kind : uint8_t { kFailure, kPlain, kInChild, kTuple, kClosure };

  explicit Term(Kind kind) : kind(kind) {}

  const Kind kind;
  absl::Status failure;
  Value value;                     // For a closure, its lambda.
  std::vector<TermPointer> parts;  // For a closure, the values of its lambda's free names.
  Names names;
  Extent extent;

  // A term is given to the child once, however often it is used.
  std::once_flag embedded;
  absl::StatusOr<Handle> handle;
};

namespace {

using Kind = Term::Kind;

TermPointer Plain(Value value) {
  auto term = std::make_shared<Term>(Kind::kPlain);
  term->extent.depth = value.depth();
  term->value = std::move(value);
  return term;
}

TermPointer Composite(Kind kind, std::vector<TermPointer> parts) {
  auto term = std::make_shared<Term>(kind);
  for (const TermPointer& part : parts) term->extent.Include(part->extent);
  if (absl::Status fits = term->extent.Check(); !fits.ok())
    return Evaluator::Failure(std::move(fits));
  term->parts = std::move(parts);
  return term;
}

bool HasComputation(const Value& value) {
  return value.is_computation() ||
         (value.is_tuple() && std::ranges::any_of(value.elements(), HasComputation));
}

bool IsPrimitive(const Value& function) {
  return function.is_computation() &&
         (function.computation().As<Computation::Leaf>() != nullptr ||
          function.computation().As<Computation::Intrinsic>() != nullptr);
}

// A closed function from the tuple of the lambda's free names to the lambda.
Value LiftFreeNames(const Computation& lambda) {
  std::string parameter = "captured";
  while (std::ranges::binary_search(lambda.free_names(), parameter)) parameter += '_';
  const Computation captured(Computation::Reference{parameter});
  std::vector<Computation::Block::Local> locals;
  for (const std::string& name : lambda.free_names()) {
    locals.push_back({name, Computation(Computation::Selection{captured, locals.size()})});
  }
  return Computation(Computation::Lambda{
      parameter, Computation(Computation::Block{std::move(locals), lambda}, lambda.type())});
}

bool IsAllHere(const Term& term) {
  return term.kind != Kind::kInChild &&
         std::ranges::all_of(term.parts, [](const TermPointer& part) { return IsAllHere(*part); });
}

bool MayReadClock(const Term& function) {
  if (function.value.is_computation() && TraitsOf(function.value.computation()).reads_clock) {
    return true;
  }
  return std::ranges::any_of(function.parts,
                             [](const TermPointer& part) { return MayReadClock(*part); });
}

CallKeys::Callee Describe(const Term& function, const Term* argument, const RandomKey& key) {
  CallKeys::Callee callee{.is_intrinsic = !IntrinsicUri(function.value).empty()};
  const auto add = [&](const Term& term) {
    if (!term.value.is_computation()) return;
    callee.identity = Mix(callee.identity, term.value.computation().digest().low);
    callee.reads_clock = callee.reads_clock || (key.has_simulated_clock() && MayReadClock(term));
  };
  if (!callee.is_intrinsic) {
    add(function);
  } else if (argument != nullptr) {
    // An intrinsic takes a function, or a tuple with functions among its elements.
    add(*argument);
    if (argument->kind == Kind::kTuple) {
      for (const TermPointer& element : argument->parts) add(*element);
    }
  }
  return callee;
}

absl::StatusOr<Value> TakeValue(TermPointer term) {
  if (term->kind == Kind::kFailure) return term->failure;
  // If nothing else refers to the term, its value is moved out, so that a kernel may reuse it.
  const bool sole = IsSoleOwner(term);
  if (term->kind == Kind::kPlain) return sole ? std::move(term->value) : Value(term->value);
  if (term->kind == Kind::kClosure && term->parts.empty()) return term->value;
  std::vector<Value> values;
  values.reserve(term->parts.size());
  for (TermPointer& part : term->parts) {
    MUSTER_ASSIGN_OR_RETURN(values.emplace_back(),
                            TakeValue(sole ? std::move(part) : TermPointer(part)));
  }
  MUSTER_RETURN_IF_ERROR(CheckNames(values.size(), term->names));
  Value tuple = Value::Tuple(std::move(values), term->names);
  if (term->kind == Kind::kTuple) return tuple;
  return Bind(LiftFreeNames(term->value.computation()), tuple);
}

}  // namespace

class Evaluator::Scope {
 public:
  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}

  void Bind(std::string_view name, TermPointer term) { terms_[name] = std::move(term); }

  TermPointer Find(std::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      if (const auto found = scope->terms_.find(name); found != scope->terms_.end()) {
        return found->second;
      }
    }
    return Failure(InvalidArgument("the name ", Quote(name), " is not bound"));
  }

 private:
  const Scope* outer_;
  absl::flat_hash_map<std::string_view, TermPointer, std::hash<std::string_view>> terms_;
};

TermPointer Evaluator::FromHandle(Handle handle) {
  auto term = std::make_shared<Term>(Kind::kInChild);
  term->handle = std::move(handle);
  return term;
}

TermPointer Evaluator::Failure(absl::Status status) {
  auto term = std::make_shared<Term>(Kind::kFailure);
  term->failure = std::move(status);
  return term;
}

bool Evaluator::IsFailure(const TermPointer& term) { return term->kind == Kind::kFailure; }

TermPointer Evaluator::Tuple(std::vector<TermPointer> elements, Names names) {
  TermPointer term = Composite(Kind::kTuple, std::move(elements));
  term->names = std::move(names);
  return term;
}

TermPointer Evaluator::FromValue(Value value) {
  const Extent extent = Extent::Of(value);
  if (absl::Status fits = extent.Check(); !fits.ok()) return Failure(std::move(fits));
  if (!HasComputation(value)) {
    TermPointer plain = Plain(std::move(value));
    plain->extent = extent;
    return plain;
  }
  if (value.is_computation()) {
    Scope empty;
    return Evaluate(value.computation(), empty);
  }
  std::vector<TermPointer> elements;
  for (const Value& element : value.elements()) elements.push_back(FromValue(element));
  return Tuple(std::move(elements), value.names());
}

TermPointer Evaluator::Select(TermPointer source, const Selector& selector) {
  if (source->kind == Kind::kFailure) return source;
  if (source->kind == Kind::kInChild)
    return FromHandle(child_->CreateSelection(*source->handle, selector));
  if (source->kind == Kind::kTuple) {
    const absl::StatusOr<size_t> index =
        ResolveSelector(selector, source->parts.size(), source->names);
    return index.ok() ? source->parts[*index] : Failure(index.status());
  }
  absl::StatusOr<Value> element = internal::Select(source->value, selector);
  return element.ok() ? Plain(*std::move(element)) : Failure(element.status());
}

TermPointer Evaluator::Evaluate(const Computation& computation, Scope& scope) {
  // The depth is counted for the stack, since a sequence intrinsic starts another evaluator on it.
  int& depth = DepthOnThisStack();
  if (cancel_ != nullptr && cancel_->cancelled()) return Failure(cancel_->status());
  if (depth >= kMaxDepth) {
    steps_ = kMaxSteps;  // The call has failed, so its other expressions stop at once.
    return Failure(InvalidArgument("calls nest deeper than ", kMaxDepth, " expressions"));
  }
  if (++steps_ > kMaxSteps) {
    return Failure(ResourceExhausted("a call expands to more than ", kMaxSteps, " expressions"));
  }
  ++depth;
  const auto leave = absl::MakeCleanup([] { --DepthOnThisStack(); });
  return EvaluateForm(computation, scope);
}

TermPointer Evaluator::EvaluateForm(const Computation& computation, Scope& scope) {
  return std::visit(
      Overloaded{
          [&](const Computation::Lambda&) {
            std::vector<TermPointer> captured;
            for (const auto& name : computation.free_names()) captured.push_back(scope.Find(name));
            TermPointer closure = Composite(Kind::kClosure, std::move(captured));
            closure->value = computation;
            return closure;
          },
          [&](const Computation::Block& block) {
            Scope inner(&scope);
            for (const auto& local : block.locals)
              inner.Bind(local.name, Evaluate(local.value, inner));
            return Evaluate(block.result, inner);
          },
          [&](const Computation::Reference& reference) { return scope.Find(reference.name); },
          [&](const Computation::Call& call) {
            const TermPointer function = Evaluate(call.function, scope);
            return Apply(function, call.argument ? Evaluate(*call.argument, scope) : nullptr);
          },
          [&](const Computation::Tuple& tuple) {
            std::vector<TermPointer> elements;
            for (const auto& element : tuple.elements) elements.push_back(Evaluate(element, scope));
            return Tuple(std::move(elements), tuple.names);
          },
          [&](const Computation::Selection& selection) {
            return Select(Evaluate(selection.source, scope), selection.index);
          },
          [&](const Computation::Literal& literal) { return Plain(literal.value); },
          [&](const Computation::Data&) {
            return CallBelow(Plain(IntrinsicValue(kResolveUri)), Plain(computation), key_);
          },
          [&](const auto&) { return Plain(computation); }},
      computation.form());
}

TermPointer Evaluator::Call(const TermPointer& function, TermPointer argument) {
  // A call that is only passed on keeps its key, so the number of layers changes no draw.
  return function->kind == Kind::kClosure ? Apply(function, std::move(argument))
                                          : CallBelow(function, std::move(argument), key_);
}

TermPointer Evaluator::Apply(const TermPointer& function, TermPointer argument) {
  if (function->kind != Kind::kClosure) {
    const RandomKey key = call_keys_.Next(Describe(*function, argument.get(), key_));
    return CallBelow(function, std::move(argument), key);
  }
  const Computation& computation = function->value.computation();
  const auto& lambda = *computation.As<Computation::Lambda>();
  if (lambda.parameter.empty() != (argument == nullptr)) {
    return Failure(InvalidArgument(argument ? "the function takes no argument, but got one"
                                            : "the function takes an argument, but got none"));
  }
  Scope scope;
  for (size_t i = 0; i < function->parts.size(); ++i) {
    scope.Bind(computation.free_names()[i], function->parts[i]);
  }
  if (argument) scope.Bind(lambda.parameter, std::move(argument));
  return Evaluate(lambda.result, scope);
}

TermPointer Evaluator::CallBelow(const TermPointer& function, TermPointer argument,
                                 const RandomKey& key) {
  if (function->kind == Kind::kFailure) return function;
  if (direct_ != nullptr) {
    absl::StatusOr<Value> result = [&]() -> absl::StatusOr<Value> {
      MUSTER_ASSIGN_OR_RETURN(const Value callee, TakeValue(function));
      std::optional<Value> value;
      if (argument) {
        MUSTER_ASSIGN_OR_RETURN(value, TakeValue(std::move(argument)));
      }
      return direct_->Call(callee, std::move(value), key, *cancel_);
    }();
    return result.ok() ? FromValue(*std::move(result)) : Failure(result.status());
  }
  const absl::StatusOr<Handle> callee = ToHandle(function);
  if (!callee.ok()) return Failure(callee.status());
  if (!argument) return FromHandle(child_->CreateCall(*callee, std::nullopt, {key}));
  absl::StatusOr<Handle> handle = ToHandle(argument);
  if (!handle.ok()) return Failure(handle.status());
  return FromHandle(child_->CreateCall(*callee, *std::move(handle), {key}));
}

std::optional<absl::StatusOr<Value>> Evaluator::ToValue(TermPointer term) {
  if (!IsAllHere(*term)) return std::nullopt;
  return TakeValue(std::move(term));
}

absl::StatusOr<Handle> Evaluator::ToHandle(const TermPointer& term) {
  if (term->kind != Kind::kInChild) {
    std::call_once(term->embedded, [&] { term->handle = Embed(term); });
  }
  return term->handle;
}

absl::StatusOr<Handle> Evaluator::Embed(const TermPointer& term) {
  if (term->kind != Kind::kTuple && IsAllHere(*term)) {
    MUSTER_ASSIGN_OR_RETURN(Value value, TakeValue(term));
    return child_->CreateValue(std::move(value));
  }
  std::vector<Handle> handles;
  for (const TermPointer& part : term->parts) {
    MUSTER_ASSIGN_OR_RETURN(handles.emplace_back(), ToHandle(part));
  }
  Handle tuple = child_->CreateTuple(std::move(handles), term->names);
  if (term->kind == Kind::kTuple) return tuple;
  const Handle lifted = child_->CreateValue(LiftFreeNames(term->value.computation()));
  return child_->CreateCall(child_->CreateValue(IntrinsicValue(kBindUri)),
                            child_->CreateTuple({lifted, std::move(tuple)}), {key_});
}

absl::Status Evaluator::CheckType(const TermPointer& term, const Type& type) {
  if (const std::optional<absl::StatusOr<Value>> value = ToValue(term)) {
    return value->ok() ? (*value)->CheckType(type) : absl::OkStatus();
  }
  if (term->kind != Kind::kTuple) return absl::OkStatus();
  if (!type.is_tuple() || type.elements().size() != term->parts.size()) {
    return InvalidArgument("expected a value of type ", type, ", but got a tuple of ",
                           term->parts.size());
  }
  for (size_t i = 0; i < term->parts.size(); ++i) {
    MUSTER_RETURN_IF_ERROR(CheckType(term->parts[i], type.elements()[i]));
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> CallDirectly(DirectCaller& below, const Value& function,
                                   std::optional<Value> argument, const RandomKey& key,
                                   const CancelToken& cancel) try {
  if (IsPrimitive(function)) return below.Call(function, std::move(argument), key, cancel);
  Evaluator evaluator(below, key, cancel);
  const TermPointer callee = Evaluator(below, key, cancel).FromValue(function);
  return TakeValue(
      evaluator.Call(callee, argument ? evaluator.FromValue(*std::move(argument)) : nullptr));
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster::internal

// The interpreter of lambdas, blocks and references.
#pragma once

#include <memory>
#include <optional>

#include "muster/executors/executor.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/lambda/call_keys.h"

namespace muster::internal {

// What an expression evaluates to: a plain value, a value in the child executor, a tuple of terms,
// a closure, or a failure.
struct Term;
using TermPointer = std::shared_ptr<Term>;

// Expands one call, on one thread. It either describes the work to a child executor, never waiting,
// or does it at once through a direct caller. Either way the nth call that it makes gets the same
// key.
class Evaluator {
 public:
  // Expressions inside one another on a thread, and expressions evaluated in one expansion.
  static constexpr int kMaxDepth = 2000;
  static constexpr int64_t kMaxSteps = 10'000'000;

  Evaluator(Executor& child, const RandomKey& key) : child_(&child), key_(key), call_keys_(key) {}
  Evaluator(DirectCaller& direct, const RandomKey& key, const CancelToken& cancel)
      : direct_(&direct), cancel_(&cancel), key_(key), call_keys_(key) {}

  static TermPointer FromHandle(Handle handle);
  static TermPointer Failure(absl::Status status);
  static bool IsFailure(const TermPointer& term);
  static TermPointer Tuple(std::vector<TermPointer> elements, Names names);

  // Evaluates the computations in the value.
  TermPointer FromValue(Value value);
  TermPointer Select(TermPointer source, const Selector& selector);
  // `argument` may be null.
  TermPointer Call(const TermPointer& function, TermPointer argument);

  // The term's value, unless part of it is in the child.
  static std::optional<absl::StatusOr<Value>> ToValue(TermPointer term);
  absl::StatusOr<Handle> ToHandle(const TermPointer& term);

  // Checks the parts of the term that are plain values.
  static absl::Status CheckType(const TermPointer& term, const Type& type);

 private:
  class Scope;
  TermPointer Evaluate(const Computation& computation, Scope& scope);
  TermPointer EvaluateForm(const Computation& computation, Scope& scope);
  TermPointer Apply(const TermPointer& function, TermPointer argument);
  TermPointer CallBelow(const TermPointer& function, TermPointer argument, const RandomKey& key);
  absl::StatusOr<Handle> Embed(const TermPointer& term);

  Executor* child_ = nullptr;
  DirectCaller* direct_ = nullptr;
  const CancelToken* cancel_ = nullptr;
  const RandomKey key_;
  CallKeys call_keys_;
  int64_t steps_ = 0;
};

}  // namespace muster::internal

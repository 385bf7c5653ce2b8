// Invoking a computation on plain values, in one line.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "muster/executors/factory.h"

namespace muster {

struct InvokeOptions {
  CancelToken cancel;

  // For a computation whose argument does not say how many clients there are. One that needs
  // clients fails with INVALID_ARGUMENT if nothing gives their number; 0 is a number.
  std::optional<int64_t> num_clients;

  // Replaces the key that the context would choose. It is used as it is, whatever the argument.
  std::optional<RandomKey> key;
};

// Gives each invocation a stack from a factory, and a random key. Copies share both. Safe on any
// thread.
class Context {
 public:
  // With a seed, an invocation's key follows from the seed, its number and a digest of its
  // argument. So a run repeats exactly, and one that is resumed never adds the same noise to other
  // data.
  explicit Context(std::shared_ptr<ExecutorFactory> factory,
                   std::optional<uint64_t> seed = std::nullopt);

  // Calls a function, or evaluates a computation of any other type. An argument that does not fit
  // the parameter's type gives INVALID_ARGUMENT. The result has the names of the result's type.
  Pending<Value> InvokeAsync(const Computation& computation,
                             std::optional<Value> argument = std::nullopt,
                             const InvokeOptions& options = {}) const;

  // The same, and blocks until it is done. Where CheckMayWait fails, so does this, before any work.
  absl::StatusOr<Value> Invoke(const Computation& computation,
                               std::optional<Value> argument = std::nullopt,
                               const InvokeOptions& options = {}) const;

  // That of its factory.
  DeviceUse device_use() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

// This thread's innermost ScopedContext; or else the one that was set; or else a local one.
Context DefaultContext();

// For all threads.
void SetDefaultContext(Context context);
void ResetDefaultContext();

// Makes a context the default on this thread, until the end of its scope.
class ScopedContext {
 public:
  explicit ScopedContext(Context context);
  ScopedContext(const ScopedContext&) = delete;
  ScopedContext& operator=(const ScopedContext&) = delete;
  ~ScopedContext();

 private:
  Context context_;
  const Context* outer_;
};

// Context::Invoke on the default context.
absl::StatusOr<Value> Invoke(const Computation& computation,
                             std::optional<Value> argument = std::nullopt,
                             const InvokeOptions& options = {});

// The first `limit` elements of a sequence, or all if it has fewer, computed on this thread.
// Without an element type, each is its one component or a tuple of them.
absl::StatusOr<std::vector<Value>> ReadSequence(const Sequence& sequence, int64_t limit,
                                                const CancelToken& cancel = {},
                                                EngineOptions engine = {});

}  // namespace muster

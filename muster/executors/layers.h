// The executors that run in this process. Each has one concern, and works as the child of any other
// where its values make sense. The usual stack is
//
//   lambda -> federating -> server:  lambda -> concurrent -> eager
//                        -> clients: lambda -> eager
//
// which MakeLocalExecutorFactory (muster/executors/factory.h) builds. No child may be null.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "muster/base/scheduler.h"
#include "muster/engine/engine_options.h"
#include "muster/executors/executor.h"

namespace muster {

class DataResolver;
class TrafficObserver;

// Calls leaf graphs and the sequence intrinsics, on the thread that calls Compute. Holds the cache
// of compiled graphs. Without a resolver, a reference to data gives UNIMPLEMENTED.
std::shared_ptr<Executor> MakeEagerExecutor(EngineOptions options = {},
                                            std::shared_ptr<const DataResolver> resolver = nullptr);

// Moves its child's calls onto the scheduler, each as soon as its inputs exist. Null means
// Scheduler::Default(). Over the eager executor, a few steps of scalar arithmetic run in place.
std::shared_ptr<Executor> MakeConcurrentExecutor(std::shared_ptr<Executor> child,
                                                 std::shared_ptr<Scheduler> scheduler = nullptr);

// Evaluates lambdas, closures, blocks and references, and hands everything else to its child.
std::shared_ptr<Executor> MakeLambdaExecutor(std::shared_ptr<Executor> child);

struct FederatingOptions {
  // May be 0.
  int64_t num_clients = 0;

  // Null means Scheduler::Default().
  std::shared_ptr<Scheduler> scheduler;

  // The fewest consecutive clients that a thread takes. It never changes a result.
  int64_t clients_per_thread = 1;

  // The most memory, for one pass, in clients' results that are kept because something will need
  // them again. Beyond it they are computed again, to the same bits. Those that read the real clock
  // would differ, so they are always kept.
  size_t kept_member_bytes = size_t{1} << 30;

  // May be null. See muster/executors/observer.h.
  std::shared_ptr<TrafficObserver> observer;
};

// Runs placements and federated intrinsics. `server` runs what is unplaced or at the server, and
// `clients` runs each client's calls, several at once.
std::shared_ptr<Executor> MakeFederatingExecutor(std::shared_ptr<Executor> server,
                                                 std::shared_ptr<Executor> clients,
                                                 FederatingOptions options);

}  // namespace muster

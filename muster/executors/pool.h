// Spreading clients over other executors, which may fail. The results have the same bits as those
// of one federating executor, whatever the number of workers and whichever of them are lost.
//
// To that end a pool uses only workers of one numerics class (muster/kernels/numerics.h), which is
// this process's own if any worker has that. It keeps to the class until it is closed. A call fails
// with FAILED_PRECONDITION if two workers hold different data under one reference, or different
// files under a name that a client opens.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/executors/factory.h"

namespace muster {

struct Worker {
  // Names it in errors, and tells it from the others: an address, say.
  std::string name;

  // Any executor, here or in another process. It is given ranges of clients, whatever number of
  // them it was made for.
  //
  // One without a federating or composing executor, such as a bare eager one, is completed into a
  // stack in this process. If it is remote, each of a client's calls is then a round trip, and its
  // data comes through this process. If it has no direct caller, UNAVAILABLE from any call counts
  // as its loss.
  std::shared_ptr<Executor> executor;
};

// An aggregate that went on without some clients.
struct Shortfall {
  int64_t contributed = 0;
  int64_t expected = 0;
};

struct FaultOptions {
  // With no worker left for a client, how long to wait for one. The call then fails with ABORTED,
  // and names each worker with its error. A pool that is a worker of another does not wait, but
  // hands its range back.
  absl::Duration patience = absl::Seconds(5);

  // How many workers may be lost while they run one client, before the call fails with ABORTED. A
  // computation's own failure is never tried again.
  int max_tries = 4;

  // How long a worker that still answers may take for a range, or to say what data it has, before
  // it counts as lost.
  absl::Duration range_timeout = absl::InfiniteDuration();

  // If set, aggregates leave out the clients whose data no worker has at the time, and this is
  // told, on a compute thread, once for each pass over the clients. Otherwise such a client fails
  // the call. It plays no part in a pool that is a worker of another.
  std::function<void(const Shortfall&)> on_missing_clients;
};

struct ComposingOptions {
  // May be 0. If it is not set, it is the sum of the children's. They are asked when a computation
  // first needs the number, which then fails if one does not answer or if the sum is 0.
  std::optional<int64_t> num_clients;

  // Null means Scheduler::Default().
  std::shared_ptr<Scheduler> scheduler;

  FaultOptions faults;
};

// Runs the same intrinsics as a federating executor. `server` runs what is unplaced or at the
// server. Each child takes the next range of clients as it comes free, and a range whose child
// fails runs again elsewhere. Fails with INVALID_ARGUMENT without children, or if one is null.
absl::StatusOr<std::shared_ptr<Executor>> MakeComposingExecutor(std::shared_ptr<Executor> server,
                                                                std::vector<Worker> children,
                                                                ComposingOptions options);

struct PoolOptions {
  // For the server's work, which stays in this process. More than `max_fanout` workers (100 if it
  // is not set) are joined in a tree, unless they are refreshed.
  LocalOptions local;

  FaultOptions faults;

  // If set, it gives the workers anew, before each pass and while one waits for a worker. Those
  // whose names are known keep their executors. It is called on compute threads, and must not
  // block.
  std::function<std::vector<Worker>()> refresh;
};

// Stacks that run their clients on these workers; muster/service/worker_pool.h makes one from
// addresses. Fails with INVALID_ARGUMENT for an empty list, a repeated name or a bad option.
absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeWorkerPoolFactory(std::vector<Worker> workers,
                                                                       PoolOptions options = {});

}  // namespace muster

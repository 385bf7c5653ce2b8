// Runs one graph, step by step, on the devices of this process or of a cluster of workers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "muster/base/cancellation.h"
#include "muster/cluster/cluster_spec.h"
#include "muster/engine/engine_options.h"
#include "muster/service/remote.h"
#include "muster/values/graph.h"

namespace muster::cluster {
namespace internal {
class SessionCore;
}  // namespace internal

// The fields have the names and the meaning that they have in TensorFlow's ConfigProto.
struct SessionOptions {
  // The tasks, of which the worker that is connected to must be one. Without any, the session takes
  // that worker's own cluster, or else runs on it alone as /job:localhost.
  ClusterSpec cluster;

  // If there are any, only the master and the tasks that match one take part, as in "/job:ps".
  std::vector<std::string> device_filters;

  // Whether a node whose device does not exist goes to the nearest that does.
  bool allow_soft_placement = false;

  // A session that brings a cluster has state of its own. One that brings none shares its workers'
  // variables by name, and they outlive it. The first of these isolates that kind too. The second
  // makes any session share.
  bool isolate_session_state = false;
  bool share_session_state_in_clusterspec_propagation = false;

  // The longest that a step may take.
  absl::Duration operation_timeout = absl::InfiniteDuration();
};

// The devices of a process.
struct DeviceOptions {
  // From 1 to 1024. Each has its own state, and all share the engine's threads.
  int cpu_devices = 1;

  EngineOptions engine;

  // With a seed, the nth session that is given the same steps draws the same random numbers.
  std::optional<uint64_t> seed;
};

// Where and when a node ran. The nodes of a loop all have the loop's times.
struct NodeTrace {
  std::string node;
  std::string device;  // In full.
  absl::Time start;
  absl::Duration duration;
};

struct RunOptions {
  // Cancelling it, or passing its deadline, stops the step on every task.
  CancelToken cancel;

  // If not null, it is set to the nodes that ran. Such a step runs them one by one, unfused.
  std::vector<NodeTrace>* trace = nullptr;
};

// Tensors are named "node" or "node:index". Any tensor may be fed.
using Feeds = std::vector<std::pair<std::string, Tensor>>;

// A step whose feeds and fetches were named once. Safe on any thread.
class Callable {
 public:
  Callable(const Callable&) = delete;
  Callable& operator=(const Callable&) = delete;
  ~Callable();

  // As Session::Run, with the feeds in the order of their names.
  absl::StatusOr<std::vector<Tensor>> Run(std::vector<Tensor> feeds = {},
                                          const CancelToken& cancel = {});

 private:
  friend class Session;
  Callable(std::shared_ptr<internal::SessionCore> session, uint64_t handle);

  std::shared_ptr<internal::SessionCore> session_;
  uint64_t handle_;
};

// One step that is fed and read over several calls. No node runs twice. Safe on any thread.
class PartialRun {
 public:
  PartialRun(const PartialRun&) = delete;
  PartialRun& operator=(const PartialRun&) = delete;

  // Stops what is left of the step, and frees its tensors.
  ~PartialRun();

  // Blocks until the fetches exist. The call that leaves nothing to feed or fetch also waits for
  // the targets, and ends the run, as does a failure of the step.
  //
  // Fails with INVALID_ARGUMENT, and changes nothing, for a name that was not declared or was used
  // before, and for a fetch that still lacks a feed.
  absl::StatusOr<std::vector<Tensor>> Run(Feeds feeds, std::vector<std::string> fetches,
                                          const CancelToken& cancel = {});

 private:
  friend class Session;
  PartialRun(std::shared_ptr<internal::SessionCore> session, std::string handle);

  std::shared_ptr<internal::SessionCore> session_;
  std::string handle_;
};

// Each node runs on the device that it names, in full or in part. All methods are safe on any
// thread, and steps may run at once. They block, so never call them on a compute thread.
//
// Making or extending a session fails with INVALID_ARGUMENT for a malformed graph, and for a device
// that does not exist, listing those that do.
class Session {
 public:
  // A session in this process, as /job:localhost. Its state is its own, and it takes no cluster.
  static absl::StatusOr<std::unique_ptr<Session>> InProcess(const Graph& graph,
                                                            const SessionOptions& options = {},
                                                            const DeviceOptions& devices = {});

  // A session whose master is the worker at `address`. Of `remote`, only TLS and the times count.
  // The graph, and the feeds or the fetches of one step, must each fit in 2 GiB.
  //
  // Fails with INVALID_ARGUMENT if that worker is not in the cluster, with PERMISSION_DENIED if it
  // may not dial a member, and with UNAVAILABLE, naming the task, if one cannot be reached.
  static absl::StatusOr<std::unique_ptr<Session>> Connect(const std::string& address,
                                                          const Graph& graph,
                                                          const SessionOptions& options = {},
                                                          const RemoteOptions& remote = {});

  // Closes the sessions of which that worker is the master. Then drops the shared state in these
  // containers, or else in the default one, on each task of the worker's own cluster.
  static absl::Status Reset(const std::string& address,
                            const std::vector<std::string>& containers = {},
                            const RemoteOptions& remote = {});

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;

  // Closes it.
  ~Session();

  // Adds nodes, whose names must be new, and functions. If it fails, it adds nothing.
  absl::Status Extend(const Graph& addition);

  // Runs what the fetches and the target nodes need, and gives the fetches in order.
  //
  // Fails with NOT_FOUND for a name that the graph lacks, and with a node's own error. A task that
  // has died gives UNAVAILABLE, naming it, in this and each later step that needs it.
  absl::StatusOr<std::vector<Tensor>> Run(Feeds feeds, std::vector<std::string> fetches,
                                          std::vector<std::string> targets = {},
                                          const RunOptions& options = {});

  // Both results may outlive the session, and then fail.
  absl::StatusOr<std::unique_ptr<Callable>> MakeCallable(std::vector<std::string> feeds,
                                                         std::vector<std::string> fetches,
                                                         std::vector<std::string> targets = {});
  absl::StatusOr<std::unique_ptr<PartialRun>> StartPartialRun(
      std::vector<std::string> feeds, std::vector<std::string> fetches,
      std::vector<std::string> targets = {});

  // Their full names, with the master's first.
  absl::StatusOr<std::vector<std::string>> ListDevices();

  // Fails the steps in progress with CANCELLED, on every task, and frees the session's own state.
  // Later calls fail with CANCELLED too.
  absl::Status Close();

 private:
  explicit Session(std::shared_ptr<internal::SessionCore> core);
  std::shared_ptr<internal::SessionCore> core_;
};

}  // namespace muster::cluster

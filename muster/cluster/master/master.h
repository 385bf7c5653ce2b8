#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "muster/cluster/master/partial_runs.h"
#include "muster/cluster/placement/placed_graph.h"

namespace muster::cluster::internal {

// A session, in the process of its master. It must be closed. No method blocks.
class Master final : public SessionCore, public std::enable_shared_from_this<Master> {
 public:
  // `target` is the address by which the driver knows this worker. `for_another_user` is as
  // ConnectOptions has it.
  static Pending<std::shared_ptr<Master>> Open(std::shared_ptr<Host> host, Graph graph,
                                               SessionOptions options, std::string target,
                                               bool for_another_user = false);
  Master(std::shared_ptr<Host> host, SessionOptions options);
  ~Master() override;

  Pending<int64_t> Extend(Graph addition, std::optional<int64_t> version) override;
  Pending<StepResult> Run(StepRequest request, const CancelToken& cancel) override;
  Pending<uint64_t> MakeCallable(CallableSpec spec) override;
  Pending<StepResult> RunCallable(uint64_t callable, std::vector<Tensor> feeds,
                                  const CancelToken& cancel) override;
  void ReleaseCallable(uint64_t callable) override;
  Pending<std::string> SetUpPartialRun(GraphCut cut) override;
  void AbandonPartialRun(const std::string& partial_run) override;
  Pending<DeviceList> ListDevices() override;
  Pending<Nothing> Close() override;

  // Drops what these containers hold, on every task.
  Pending<Nothing> ResetContainers(std::vector<std::string> containers);

 private:
  using ProgramPtr = std::shared_ptr<const Program>;
  struct Callable {
    ProgramPtr program;
    absl::Duration timeout;
  };

  // These sleep, and so run on coroutines.
  absl::Status Gather(const std::string& target, bool for_another_user);
  absl::StatusOr<std::vector<Answer>> AskAll(const Frame::Body& question,
                                             const CancelToken& cancel = {});
  absl::StatusOr<ProgramPtr> FindOrRegister(GraphCut cut, StepKind kind);

  absl::StatusOr<int64_t> ExtendNow(const Graph& addition, std::optional<int64_t> version);
  absl::StatusOr<std::shared_ptr<const PlacedGraph>> graph();
  PlacementRules rules() const;
  CancelToken WithTimeout(const CancelToken& cancel, absl::Duration timeout) const;
  // In a seeded session, the digest of the step's feeds goes into its random key.
  absl::StatusOr<std::shared_ptr<MasterStep>> AddStep(ProgramPtr program, const Digest& feeds = {});
  Pending<StepResult> RunProgram(ProgramPtr program, std::vector<Tensor> feeds,
                                 const CancelToken& cancel);
  void Take(int from, const Data& data);
  void FailSteps(const std::function<bool(const Program&)>& chosen, const absl::Status& failure);

  const std::shared_ptr<Host> host_;
  const Tally tally_;
  const SessionOptions options_;
  const RandomKey key_;
  const std::shared_ptr<PartialRuns> partial_runs_;
  // Both are set before Open gives the session out.
  std::shared_ptr<Task> task_;
  std::shared_ptr<const Roster> roster_;

  LruCache<Digest, ProgramPtr> programs_{256};
  std::atomic<uint64_t> last_program_ = 0;

  std::mutex mutex_;
  bool closed_ = false;
  std::shared_ptr<const PlacedGraph> graph_ = std::make_shared<PlacedGraph>();
  absl::flat_hash_map<uint64_t, Callable> callables_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<MasterStep>> steps_;
  uint64_t last_step_ = 0;
};

}  // namespace muster::cluster::internal

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "muster/cluster/master/master_step.h"

namespace muster::cluster::internal {

// The partial runs of one session. One that stays idle for too long is abandoned, and so is the
// oldest when there are too many. All methods are safe on any thread, and none blocks.
class PartialRuns : public std::enable_shared_from_this<PartialRuns> {
 public:
  explicit PartialRuns(std::shared_ptr<Host> host);
  ~PartialRuns();

  // The cut that a partial run of this one has: each tensor once, under its short name.
  static GraphCut Normalize(GraphCut cut);

  // Gives the run's handle. The step has not been fed.
  std::string Add(std::shared_ptr<MasterStep> step);

  Pending<StepResult> Continue(StepRequest request, const CancelToken& cancel);
  void Abandon(const std::string& handle);
  void Clear();

 private:
  class Run;

  void StartIdling(uint64_t number, Run& run);
  void Leave(uint64_t number);
  void Drop(uint64_t number);

  const std::shared_ptr<Host> host_;
  std::mutex mutex_;
  std::map<uint64_t, std::unique_ptr<Run>> runs_;
  uint64_t last_number_ = 0;
};

}  // namespace muster::cluster::internal

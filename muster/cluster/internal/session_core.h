// A session as its driver sees it, whether the master is in this process or another.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "muster/base/pending.h"
#include "muster/cluster/internal/lower_layers.h"
#include "muster/cluster/session.h"
#include "muster/engine/support/engine.h"

namespace muster::cluster::internal {

struct StepSettings {
  bool traced = false;
  absl::Duration timeout = absl::InfiniteDuration();  // If finite, in place of the session's.
};

struct StepRequest {
  Feeds feeds;
  std::vector<std::string> fetches;
  std::vector<std::string> targets;
  StepSettings settings;
  std::string partial_run;  // If not empty, the step is part of that one.
};

struct StepResult {
  std::vector<Tensor> tensors;
  std::vector<NodeTrace> trace;
};

struct CallableSpec {
  GraphCut cut;
  // The readers of each second tensor read the first instead.
  std::vector<std::pair<std::string, std::string>> connections;
  StepSettings settings;
};

struct DeviceList {
  std::vector<std::string> local;  // The master's.
  std::vector<std::string> remote;
};

using Nothing = std::monostate;

// session.h has the contracts. All methods are safe on any thread.
class SessionCore {
 public:
  virtual ~SessionCore() = default;

  // Gives the graph's new version. Fails unless `version`, if given, is its current one.
  virtual Pending<int64_t> Extend(Graph addition, std::optional<int64_t> version) = 0;

  virtual Pending<StepResult> Run(StepRequest request, const CancelToken& cancel) = 0;

  virtual Pending<uint64_t> MakeCallable(CallableSpec spec) = 0;
  virtual Pending<StepResult> RunCallable(uint64_t callable, std::vector<Tensor> feeds,
                                          const CancelToken& cancel) = 0;
  virtual void ReleaseCallable(uint64_t callable) = 0;

  virtual Pending<std::string> SetUpPartialRun(GraphCut cut) = 0;
  virtual void AbandonPartialRun(const std::string& partial_run) = 0;

  virtual Pending<DeviceList> ListDevices() = 0;
  virtual Pending<Nothing> Close() = 0;
};

inline absl::Status SessionClosed() { return absl::CancelledError("the session was closed"); }

}  // namespace muster::cluster::internal

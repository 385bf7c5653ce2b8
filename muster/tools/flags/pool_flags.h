#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "muster/executors/factory.h"
#include "muster/service/tls.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// --workers and the flags that go with it, for every command that can run on a pool.
class PoolFlags {
 public:
  static constexpr char kHeading[] = "A pool of workers";

  // The command's own flags, and then these.
  std::vector<Flag> After(std::vector<Flag> flags);

  bool has_workers() const { return workers_.has_value(); }

  // A pool, or without --workers a local factory.
  absl::StatusOr<std::shared_ptr<ExecutorFactory>> MakeFactory(
      const LocalOptions& local, const std::optional<TlsOptions>& tls) const;

 private:
  std::optional<std::string> workers_;
  double timeout_seconds_ = 10;
  double patience_seconds_ = 5;
  bool allow_missing_clients_ = false;
};

}  // namespace muster::internal

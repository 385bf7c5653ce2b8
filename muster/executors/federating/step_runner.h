#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "muster/base/support/lru_cache.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/passes/pass.h"

namespace muster::internal {

// Runs the steps of a pass for one client at a time, on the calling thread. Any number of threads
// may share it, each with its own Members. It refers to the pass and the caller.
class StepRunner {
 public:
  // One client's members. Each is handed over, not copied, to the last that asks for it.
  class Members {
   public:
    absl::StatusOr<Value> Take(int step) {
      --readers_[step];
      if (readers_[step] > 0) return values_[step];
      return std::move(values_[step]);
    }

   private:
    friend class StepRunner;
    std::vector<absl::StatusOr<Value>> values_;
    std::vector<int> readers_;
    std::vector<std::optional<Value>> same_;  // This thread's copies of what all clients get.
  };

  StepRunner(const Pass& pass, DirectCaller& caller);

  // Afterwards each sink must Take its step's member once.
  void Run(int64_t offset, Members& members, const CancelToken& cancel);

 private:
  absl::StatusOr<Value> RunStep(int index, int64_t offset, Members& members,
                                const CancelToken& cancel);
  absl::StatusOr<Value> Resolve(const Value& member, const CancelToken& cancel);
  absl::StatusOr<Value> Select(int index, const Value& keys, const CancelToken& cancel);

  const Pass& pass_;
  DirectCaller& caller_;
  std::vector<int> readers_;

  // By step and key, so that clients share the slices that they have in common.
  static constexpr size_t kSliceCacheBytes = size_t{32} << 20;
  LruCache<std::pair<int, int32_t>, Value> slices_{kSliceCacheBytes};
};

}  // namespace muster::internal

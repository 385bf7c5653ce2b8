#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "muster/base/support/lru_cache.h"
#include "muster/executors/internal/calls.h"
#include "muster/executors/support/passes/pass.h"

namespace muster::internal {

// Members of the steps that have a `cache_id`, by that and the client.
using MemberCache = LruCache<std::pair<Digest, int64_t>, Value>;
inline constexpr size_t kMemberCacheBytes = size_t{64} << 20;

// For each step of a pass that is kGiven, one client's member with its references resolved.
using GivenMembers = std::vector<absl::StatusOr<Value>>;

// A client's member, with each literal and each reference to data replaced by its value. Never
// throws.
absl::StatusOr<Value> ResolveMember(DirectCaller& caller, const Value& member, int64_t client,
                                    const CancelToken& cancel);

// Runs the steps of a pass for one client at a time, on the calling thread. Any number of threads
// may share it, each with its own Members. It refers to all that it is made with.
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

  StepRunner(const Pass& pass, DirectCaller& caller, MemberCache& cache);

  // Afterwards each sink must Take its step's member once. Without `given`, the given members are
  // resolved here.
  void Run(int64_t offset, std::optional<GivenMembers> given, Members& members,
           const CancelToken& cancel);

 private:
  absl::StatusOr<Value> RunStep(int index, int64_t offset, Members& members,
                                const CancelToken& cancel);
  std::vector<bool> TakeFromCache(int64_t client, Members& members);
  void AddToCache(const ClientStep& step, int64_t client, const absl::StatusOr<Value>& member);
  absl::StatusOr<Value> Select(int index, const Value& keys, const CancelToken& cancel);

  const Pass& pass_;
  DirectCaller& caller_;
  MemberCache& cache_;
  std::vector<int> readers_;
  bool uses_cache_ = false;

  // By step and key, so that clients share the slices that they have in common.
  static constexpr size_t kSliceCacheBytes = size_t{32} << 20;
  LruCache<std::pair<int, int32_t>, Value> slices_{kSliceCacheBytes};
};

}  // namespace muster::internal

#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "muster/executors/federating/local_pass.h"
#include "muster/executors/federating/step_runner.h"

namespace muster::internal {

// Resolves the references among a pass's given members. A resolver may block, so that is done on
// the blocking pool. It is also done for some clients ahead of their turn, so that their waits
// overlap. Safe on any thread.
class DataLoader : public std::enable_shared_from_this<DataLoader> {
 public:
  // Null if no given member has a reference. The pass must exist during each call of a method.
  static std::shared_ptr<DataLoader> MakeIfNeeded(std::shared_ptr<const ClientRuntime> runtime,
                                                  const Pass& pass, CancelToken cancel);

  DataLoader(std::shared_ptr<const ClientRuntime> runtime, const Pass& pass, CancelToken cancel);

  // Hands over a client's members. If they are not ready, it gives nothing and calls `on_ready`
  // once they are, on another thread. The caller then asks again.
  std::optional<GivenMembers> Take(int64_t offset, absl::AnyInvocable<void()> on_ready);

  // Cancels the loading for clients with higher numbers. They get an error.
  void StopAbove(int64_t client);

 private:
  struct Load {
    CancelSource stop;
    std::optional<GivenMembers> members;
    absl::AnyInvocable<void()> on_ready;
  };

  // These need the lock.
  void Start(int64_t offset, bool ahead);
  void LoadAhead();

  void Finish(int64_t offset, GivenMembers members);

  const std::shared_ptr<const ClientRuntime> runtime_;
  const Pass& pass_;
  const CancelToken cancel_;

  std::mutex mutex_;
  std::map<int64_t, Load> loads_;  // By offset, from their start until they are taken.
  std::vector<bool> started_;
  int64_t next_ahead_ = 0;
  int64_t last_client_ = SinkResult::kNoClient;
  size_t largest_bytes_ = 0;  // Of one client's members so far.
};

}  // namespace muster::internal

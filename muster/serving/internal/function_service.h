#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "absl/container/flat_hash_set.h"
#include "muster/rpc/support/transport.h"
#include "muster/serving/internal/conversation.h"

namespace muster::serving::internal {

// muster.v1.FunctionService, from one Start to the next Shutdown. Safe on any thread.
class FunctionService : public std::enable_shared_from_this<FunctionService> {
 public:
  FunctionService(FunctionTable functions, size_t max_value_bytes);

  // For a listener.
  ::muster::internal::Service Methods();

  // Ends every RPC with "server closed", and any that comes later. Blocks until their clients have
  // been told, or a second has passed.
  void Close();

 private:
  void Serve(std::shared_ptr<::muster::internal::ServerCall> rpc, Conversation::Kind kind);
  void Forget(const std::shared_ptr<Conversation>& conversation);

  const std::shared_ptr<const Offer> offer_;

  std::mutex mutex_;
  std::condition_variable became_empty_;
  absl::flat_hash_set<std::shared_ptr<Conversation>> conversations_;
  bool closed_ = false;
};

}  // namespace muster::serving::internal

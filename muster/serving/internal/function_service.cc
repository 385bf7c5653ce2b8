#include "muster/serving/internal/function_service.h"

#include <chrono>
#include <utility>

#include "muster/rpc/support/unary_method.h"

namespace muster::serving::internal {
namespace {

using ::muster::internal::ServerCall;

absl::Status ServerClosed() { return absl::UnavailableError(ToAbsl(kServerClosed)); }

}  // namespace

FunctionService::FunctionService(FunctionTable functions, size_t max_value_bytes)
    : offer_(std::make_shared<Offer>(Offer{std::move(functions), max_value_bytes})) {}

::muster::internal::Service FunctionService::Methods() {
  const auto list = [offer = offer_](Reader& /*request*/, const std::shared_ptr<ServerCall>& rpc) {
    rpc->Reply(EncodeList(Describe(offer->functions)));
    return absl::OkStatus();
  };
  const auto serving = [this](Conversation::Kind kind) {
    return [self = shared_from_this(), kind](std::shared_ptr<ServerCall> rpc) {
      self->Serve(std::move(rpc), kind);
    };
  };
  return {std::string(kService),
          {::muster::internal::UnaryMethod("ListFunctions", list),
           {"Call", serving(Conversation::Kind::kOneCall)},
           {"Stream", serving(Conversation::Kind::kStream)}}};
}

void FunctionService::Serve(std::shared_ptr<ServerCall> rpc, Conversation::Kind kind) {
  const auto conversation = std::make_shared<Conversation>(offer_, std::move(rpc), kind);
  std::unique_lock lock(mutex_);
  const bool closed = closed_;
  if (!closed) conversations_.insert(conversation);
  lock.unlock();
  if (closed) return conversation->End(ServerClosed());
  conversation->Begin([self = shared_from_this()](const std::shared_ptr<Conversation>& over) {
    self->Forget(over);
  });
}

void FunctionService::Forget(const std::shared_ptr<Conversation>& conversation) {
  const std::lock_guard lock(mutex_);
  conversations_.erase(conversation);
  if (conversations_.empty()) became_empty_.notify_all();
}

void FunctionService::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  const std::vector<std::shared_ptr<Conversation>> all(conversations_.begin(),
                                                       conversations_.end());
  lock.unlock();
  for (const std::shared_ptr<Conversation>& conversation : all) conversation->End(ServerClosed());
  lock.lock();
  became_empty_.wait_for(lock, std::chrono::seconds(1), [this] { return conversations_.empty(); });
}

}  // namespace muster::serving::internal

#include "muster/serving/internal/hosted_service.h"

#include <utility>

namespace muster::serving::internal {

void HostedService::Open(FunctionTable functions) {
  const std::lock_guard lock(mutex_);
  open_ = std::make_shared<FunctionService>(std::move(functions), max_value_bytes_);
}

void HostedService::Close() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<FunctionService> closing = std::exchange(open_, nullptr);
  lock.unlock();
  if (closing) closing->Close();
}

std::vector<::muster::internal::Service> HostedService::services() {
  // It has the methods of any function service, and each forwards to the one that is open.
  ::muster::internal::Service service =
      std::make_shared<FunctionService>(FunctionTable(), 0)->Methods();
  for (size_t i = 0; i < service.methods.size(); ++i) {
    service.methods[i].serve = [self = shared_from_this(),
                                i](std::shared_ptr<::muster::internal::ServerCall> call) {
      std::unique_lock lock(self->mutex_);
      const std::shared_ptr<FunctionService> open = self->open_;
      lock.unlock();
      if (!open) return call->End(absl::UnavailableError(ToAbsl(kServerClosed)));
      open->Methods().methods[i].serve(std::move(call));
    };
  }
  return {std::move(service)};
}

}  // namespace muster::serving::internal

#include "muster/rpc/support/unary_method.h"

#include <utility>

namespace muster::internal {
namespace {

absl::Status Serve(const ServeUnary& serve, const std::optional<Received>& request,
                   const std::shared_ptr<ServerCall>& call) try {
  if (!request) return InvalidArgument("the call ended without a request");
  Reader in(request->pieces);
  return serve(in, call);
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace

Service::Method UnaryMethod(std::string name, ServeUnary serve) {
  return {std::move(name), [serve = std::make_shared<const ServeUnary>(std::move(serve))](
                               const std::shared_ptr<ServerCall>& call) {
            call->Read([serve, call](const std::optional<Received>& request) {
              if (absl::Status status = Serve(*serve, request, call); !status.ok()) {
                call->End(std::move(status));
              }
            });
          }};
}

}  // namespace muster::internal

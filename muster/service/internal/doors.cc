#include "muster/service/internal/doors.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/service/internal/drain.h"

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

Door::Method UnaryMethod(std::string name, ServeUnary serve) {
  return {std::move(name), [serve = std::make_shared<const ServeUnary>(std::move(serve))](
                               const std::shared_ptr<ServerCall>& call) {
            call->Read([serve, call](const std::optional<Received>& request) {
              if (absl::Status status = Serve(*serve, request, call); !status.ok()) {
                call->End(std::move(status));
              }
            });
          }};
}

Assembler::Options AssemblerOptions(SessionTable& sessions) {
  return {sessions.options().max_value_bytes, &sessions.computations(), sessions.transfer_bytes()};
}

absl::Duration GrantLease(const SessionTable& sessions, absl::Duration asked) {
  const absl::Duration longest = sessions.options().lease;
  const absl::Duration shortest = std::min(longest, absl::Milliseconds(100));
  return asked == absl::ZeroDuration() ? longest : std::clamp(asked, shortest, longest);
}

Pending<Value> Compute(Session& session, const Request& request, const CancelToken& cancel) {
  return RunComputation(cancel, absl::Now() + request.timeout, [&](const CancelToken& stop) {
    return session.Compute(request.ref, stop);
  });
}

}  // namespace muster::internal

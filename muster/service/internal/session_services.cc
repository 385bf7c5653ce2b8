#include "muster/service/internal/session_services.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/rpc/support/drain.h"

namespace muster::internal {

absl::StatusOr<std::shared_ptr<Session>> UseSession(SessionTable& sessions, std::string named,
                                                    ServerCall& call,
                                                    SessionTable::IfNone if_none) {
  MUSTER_ASSIGN_OR_RETURN(const std::string id, sessions.Identify(std::move(named), call, if_none));
  return sessions.Use(id);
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

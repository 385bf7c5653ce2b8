// The services through which drivers reach a server's sessions.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "muster/rpc/support/transport.h"
#include "muster/rpc/support/unary_method.h"
#include "muster/service/internal/messages.h"
#include "muster/service/internal/session_table.h"

namespace muster::internal {

Service MakeExecutorService(const std::shared_ptr<SessionTable>& sessions);
Service MakeTffService(const std::shared_ptr<SessionTable>& sessions);

// Serves one call of muster.v1.ExecutorService.Execute.
void ServeExecute(std::shared_ptr<SessionTable> sessions, std::shared_ptr<ServerCall> call);

// The session of a request, as SessionTable::Identify finds it.
absl::StatusOr<std::shared_ptr<Session>> UseSession(SessionTable& sessions, std::string named,
                                                    ServerCall& call, SessionTable::IfNone if_none);

// For the chunks that a driver sends.
Assembler::Options AssemblerOptions(SessionTable& sessions);

// The lease of a session whose driver asks for this one.
absl::Duration GrantLease(const SessionTable& sessions, absl::Duration asked);

// Computes what the request names, within its own timeout.
Pending<Value> Compute(Session& session, const Request& request, const CancelToken& cancel);

}  // namespace muster::internal

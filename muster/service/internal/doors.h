// The services through which drivers reach a server's sessions.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "muster/service/internal/messages.h"
#include "muster/service/internal/session_table.h"
#include "muster/service/internal/transport.h"

namespace muster::internal {

Door MakeExecutorDoor(const std::shared_ptr<SessionTable>& sessions);
Door MakeTffDoor(const std::shared_ptr<SessionTable>& sessions);
Door MakeHealthDoor(std::vector<std::string> services);

// Serves one call of muster.v1.ExecutorService.Execute.
void ServeExecute(std::shared_ptr<SessionTable> sessions, std::shared_ptr<ServerCall> call);

// A method that takes one message. `serve` ends the call, at once or later, unless it fails.
using ServeUnary = std::function<absl::Status(Reader& request, const std::shared_ptr<ServerCall>&)>;
Door::Method UnaryMethod(std::string name, ServeUnary serve);

// For the chunks that a driver sends.
Assembler::Options AssemblerOptions(SessionTable& sessions);

// The lease of a session whose driver asks for this one.
absl::Duration GrantLease(const SessionTable& sessions, absl::Duration asked);

// Computes what the request names, within its own timeout.
Pending<Value> Compute(Session& session, const Request& request, const CancelToken& cancel);

}  // namespace muster::internal

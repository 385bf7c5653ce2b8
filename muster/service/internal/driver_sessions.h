// The transports of the remote executor.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "muster/executors/factory.h"
#include "muster/executors/support/remote_session.h"
#include "muster/rpc/support/chunks.h"
#include "muster/rpc/support/transport.h"
#include "muster/serialization/wire.h"

namespace muster::internal {

// The way to a worker.
struct Link {
  // What a session's values fail with once it has ended for this reason.
  absl::Status Lost(const absl::Status& reason) const {
    // An address that serves something else will not get better by trying again.
    if (absl::IsUnimplemented(reason)) {
      return Unimplemented("cannot use the server at ", address, ": ", reason.message());
    }
    return Error(absl::StatusCode::kUnavailable, "the worker at ", address, " is unavailable: ",
                 reason.message().empty() ? absl::StatusCodeToString(reason.code())
                                          : std::string(reason.message()));
  }

  // Says where a computation failed.
  absl::StatusOr<Value> Located(absl::StatusOr<Value> result) const {
    return result.ok() ? std::move(result) : Annotate(result.status(), "worker ", address);
  }

  std::shared_ptr<Connection> connection;
  std::string address;
};

std::shared_ptr<RemoteSession> OpenStreamingSession(Link link, const Cardinalities& cardinalities);

// The messages of a service that takes one RPC for each request. Ids are those of the worker.
class UnaryProtocol {
 public:
  struct Rpc {
    std::string method;
    std::vector<Rope> messages;
  };
  struct Opened {
    std::string session;
    absl::Duration lease = absl::InfiniteDuration();
  };

  virtual ~UnaryProtocol() = default;

  virtual absl::StatusOr<Rpc> Open(const Cardinalities& cardinalities) const = 0;
  virtual Opened ReadOpened(Reader& in) const = 0;
  // Only for a session that has a lease.
  virtual absl::StatusOr<Rpc> Renew(const std::string& session) const = 0;
  virtual absl::StatusOr<Rpc> Close(const std::string& session) const = 0;

  virtual absl::StatusOr<Rpc> Create(const std::string& session, Creation creation,
                                     std::span<const std::string> input_ids) const = 0;
  virtual std::string ReadCreated(Reader& in) const = 0;
  virtual absl::StatusOr<Rpc> Dispose(const std::string& session,
                                      std::span<const std::string> ids) const = 0;

  virtual absl::StatusOr<Rpc> Compute(const std::string& session, const std::string& id) const = 0;
  // Nothing until the result's last message.
  virtual std::optional<Value> ReadResult(Reader& in, Assembler& assembler) const = 0;

  // Whether a call that ended so shows that the session is gone.
  virtual bool LosesSession(const ClientCall::Outcome& outcome) const = 0;

  // Whether the worker forgets names and checks no types, so that the driver must.
  virtual bool IsUntyped() const = 0;
};

std::unique_ptr<const UnaryProtocol> MakeMusterProtocol();
std::unique_ptr<const UnaryProtocol> MakeTffProtocol(Dialect dialect);

std::shared_ptr<RemoteSession> OpenUnarySession(Link link, const Cardinalities& cardinalities,
                                                std::unique_ptr<const UnaryProtocol> protocol);

}  // namespace muster::internal

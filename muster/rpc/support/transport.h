// Calls that carry bytes, with gRPC hidden behind them. Every call is a stream in both directions;
// a unary one has one message each way. All methods are safe on any thread, and none blocks unless
// it says so. Callbacks run on network threads, and must not block.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "muster/base/cancellation.h"
#include "muster/rpc/support/address.h"
#include "muster/rpc/support/tls_support.h"
#include "muster/serialization/support/writer.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace muster::internal {

// A message as it arrived.
struct Received {
  std::vector<std::string_view> pieces;
  size_t size = 0;
  std::shared_ptr<const void> owner;
};

class ServerCall {
 public:
  virtual ~ServerCall() = default;

  // Gives the next message, or nothing once the driver has sent its last. One Read at a time. A
  // large message is given on a thread that may block, so that it holds up no other call.
  virtual void Read(absl::AnyInvocable<void(std::optional<Received>)> done) = 0;

  // Queues messages, together, and then the call's end if `end` is given. A call must be ended.
  virtual void Send(std::vector<Rope> messages, std::optional<absl::Status> end) = 0;

  // From now on, small messages that are waiting their turn go out joined, as one. Protobuf reads
  // that as one message with the repeated fields of them all.
  virtual void JoinMessages() {}

  // The number of messages that the driver has yet to take.
  virtual size_t backlog() const = 0;

  // Cancelled when the call is over, for whatever reason.
  virtual const CancelToken& over() const = 0;

  // The other end of the connection, as in "ipv4:127.0.0.1:4321". Empty if it is not known.
  virtual std::string peer() const { return {}; }

  // The caller's certificate as PEM, which TLS has verified. Empty if it showed none.
  virtual std::string peer_certificate() const = 0;

  // Ends the call at once, and drops the messages that the caller has yet to take.
  virtual void Abort() = 0;

  // The same pointer for all the calls of one connection, and for no other's while a copy is held.
  // Null if the call came on none, as through an in-process channel.
  virtual std::shared_ptr<const void> connection() { return nullptr; }

  // Whether the caller is another user of this machine than the server's, or acts for one, and
  // neither a certificate nor `insecure` vouches for it.
  virtual bool from_another_user() const { return false; }

  void End(absl::Status status) { Send({}, std::move(status)); }
  void Reply(absl::StatusOr<Rope> message) {
    message.ok() ? Send({*std::move(message)}, absl::OkStatus()) : End(message.status());
  }
};

// A gRPC service, as in "muster.v1.ExecutorService".
struct Service {
  struct Method {
    std::string name;
    std::function<void(std::shared_ptr<ServerCall>)> serve;
  };
  std::string name;
  std::vector<Method> methods;
};

// What a server on loopback or on a Unix socket does with the machine's other users.
enum class OtherUsers : uint8_t {
  kTrusted,  // It does not ask who connects.
  kMarked,   // They are served, and their calls are `from_another_user`.
  kRefused,  // Their calls fail with PERMISSION_DENIED, and so do those made on their behalf.
};

struct ListenOptions {
  Address address;
  std::optional<TlsMaterial> tls;
  absl::Duration keepalive;
  int max_message_bytes = 0;
  size_t max_calls = SIZE_MAX;  // Health checks aside.
  OtherUsers other_users = OtherUsers::kTrusted;
  // For a port that serves nothing but health checks, to anyone.
  bool for_monitoring = false;
};

// Destroying it ends every call, and blocks until its threads have stopped.
class Listener {
 public:
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const ListenOptions& options,
                                                         std::vector<Service> services);
  virtual ~Listener() = default;
  virtual Address address() const = 0;
};

class ClientCall {
 public:
  struct Outcome {
    absl::Status status;
    // Whether a Muster server chose the status. If not, the network or gRPC may have.
    bool from_muster = false;
  };
  struct Handlers {
    // One at a time; a large message on a thread that may block.
    absl::AnyInvocable<void(const Received&)> on_message;
    // Once, after the last message.
    absl::AnyInvocable<void(Outcome)> on_end;
  };

  virtual ~ClientCall() = default;
  virtual void Send(std::vector<Rope> messages) = 0;
  virtual void Cancel() = 0;

  // The number of messages that the server has yet to take.
  virtual size_t backlog() const = 0;

  // The server's certificate as PEM, once a message has arrived. Empty without TLS.
  virtual std::string peer_certificate() const = 0;

  // For `on_message`, when no message is due: the stream is not read again, and its end is not
  // seen, until ResumeReading or Cancel. A read that comes before the next Send makes gRPC send a
  // window update in a packet of its own.
  virtual void PauseReading() {}
  virtual void ResumeReading() {}

  // As ServerCall's.
  virtual void JoinMessages() {}
};

struct ConnectOptions {
  // What messages call the server.
  std::string Name() const { return channel ? channel_name : address.ToString(); }

  Address address;
  std::optional<TlsMaterial> tls;
  absl::Duration connect_timeout;
  absl::Duration keepalive;
  // Tells the server that this process dials at the word of a caller who is `from_another_user`.
  // Otherwise that user could reach, through this process, a server that would refuse them.
  bool for_another_user = false;
  // A channel of the host program's, in place of `address`, `tls` and `keepalive`.
  std::shared_ptr<grpc::Channel> channel;
  std::string channel_name;
  // The URL of an HTTP proxy to dial through. The environment's proxies are never used.
  std::string proxy;
  // For a server that is not trusted: the largest message that it may send, uncompressed.
  std::optional<int> max_message_bytes;
  // What errors call this end.
  std::string role = "driver";
};

// A connection of its own, made by the first call, unless it is given a channel. Calls keep it
// open.
class Connection {
 public:
  enum class Requests : uint8_t { kAllGiven, kMoreFollow };

  static std::shared_ptr<Connection> Make(ConnectOptions options);
  virtual ~Connection() = default;

  // `method` is as in "muster.v1.ExecutorService/Compute", and `messages` has at least one. The
  // call runs to its end even if the result is dropped. A failure to connect names its cause.
  virtual std::shared_ptr<ClientCall> Start(std::string_view method, std::vector<Rope> messages,
                                            Requests requests, absl::Time deadline,
                                            ClientCall::Handlers handlers) = 0;
};

}  // namespace muster::internal

// Muster accepts connections itself, and hands them to gRPC. gRPC 1.51 stops accepting for good
// after one failure, opens IPv6 for an IPv4 address, and does not tell whose a connection is.
#pragma once

#include <memory>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "muster/rpc/support/listening_socket.h"

namespace muster::internal {

// Accepts the connections to one address, on a thread of its own. While the process is short of
// file descriptors it leaves new connections waiting in the system's queue, and then goes on.
class Acceptor {
 public:
  enum class Role : uint8_t {
    // Carries work. It leaves the last descriptors to the work that is in progress and to
    // monitoring, and health checks say NOT_SERVING while it cannot accept.
    kMain,
    // Health checks and metrics, which matter most when a main port cannot accept.
    kMonitoring,
  };
  // It is called on the acceptor's thread, with a socket that does not block. A failure is logged,
  // and the acceptor pauses as it does after one of its own.
  using Handler = absl::AnyInvocable<absl::Status(Socket)>;

  // Fails with RESOURCE_EXHAUSTED if the process has no descriptors or no thread for it.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Start(std::unique_ptr<ListeningSockets> sockets,
                                                         Role role, Handler handler);

  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;

  // Waits for the handler, and closes the listening sockets.
  ~Acceptor();

  const Address& address() const { return sockets_->address(); }

 private:
  Acceptor(std::unique_ptr<ListeningSockets> sockets, Role role, Handler handler);

  void Run();
  absl::Status CheckRoom() const;
  absl::Status AcceptFrom(const Socket& listener);
  void Report(const absl::Status& state);

  const std::unique_ptr<ListeningSockets> sockets_;
  const Role role_;
  Handler handler_;
  const Socket stop_;  // An eventfd, which the destructor makes readable.
  bool stalled_ = false;
  bool stall_was_logged_ = false;
  absl::Time next_warning_ = absl::InfinitePast();
  std::thread thread_;
};

}  // namespace muster::internal

// Decides which thread takes the replies on this process's client connections.
//
// Usually the network threads do, and wake whoever waits. On loopback that wake-up is a large part
// of a round trip. So while one blocking call after another is all that goes on, they stand by, and
// each caller takes its own reply. Nothing else's callbacks ever run on a caller's thread.
#pragma once

#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "muster/rpc/support/transport.h"

namespace muster::internal {

class Poller;

// Serves every connection of the process. Never destroyed, so that a call may outlive main.
Poller& ClientPoller();

// While one exists, the network threads take all replies. Do not make one under a lock that a
// handler of an unattended call takes.
class Attendance {
 public:
  Attendance() = default;  // Asks for nothing.
  static Attendance Begin();

 private:
  struct End {
    void operator()(void* threads) const;
  };
  std::unique_ptr<void, End> threads_;
};

// As Connection::Make, but its calls hold no Attendance of their own, so that a stream may stay
// open. Whoever expects a reply must hold one, or be in StartAndWait. Anything else that arrives is
// handled within some 20 ms.
std::shared_ptr<Connection> MakeUnattendedConnection(ConnectOptions options);

// Runs `start`, and blocks until what it started has called `done`: once, on any thread, and under
// no lock. If `start` throws, it must not call `done`. Meanwhile the handlers of unattended calls
// may run on this thread.
void StartAndWait(absl::FunctionRef<void(absl::AnyInvocable<void()> done)> start);

// Runs `read`, which asks gRPC for a stream's next message. If the last one has just ended a wait
// on this thread, that is put off until the next call is sent: a read that comes first makes gRPC
// send a window update in a packet of its own.
void ReadAgain(absl::AnyInvocable<void()> read);

}  // namespace muster::internal

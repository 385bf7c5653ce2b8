#include "muster/rpc/support/acceptor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/support/health.h"

namespace muster::internal {
namespace {

// Nothing announces that a descriptor has become free, so a stalled acceptor looks this often.
constexpr int kRetryMilliseconds = 50;
// A server that is at its limit stalls and resumes with every connection that ends.
constexpr absl::Duration kTimeBetweenWarnings = absl::Seconds(10);
constexpr int64_t kMostReservedDescriptors = 64;

// Linux reports through accept the errors of a connection that failed while it was in the queue.
bool ConcernsOneConnection(int error) {
  constexpr int kErrors[] = {EAGAIN,    EINTR,       ECONNABORTED, EPERM,       EPROTO, ENETDOWN,
                             EHOSTDOWN, ENOPROTOOPT, EHOSTUNREACH, ENETUNREACH, ENONET, EOPNOTSUPP};
  return std::ranges::find(kErrors, error) != std::end(kErrors);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Start(std::unique_ptr<ListeningSockets> sockets,
                                                          Role role, Handler handler) try {
  std::unique_ptr<Acceptor> acceptor(new Acceptor(std::move(sockets), role, std::move(handler)));
  if (acceptor->stop_.descriptor() < 0) return DescriptorLimitError();
  MUSTER_RETURN_IF_ERROR(acceptor->CheckRoom());
  acceptor->thread_ = StartThread([self = acceptor.get()] { self->Run(); });
  return acceptor;
} catch (...) {
  return StatusFromCurrentException();
}

Acceptor::Acceptor(std::unique_ptr<ListeningSockets> sockets, Role role, Handler handler)
    : sockets_(std::move(sockets)),
      role_(role),
      handler_(std::move(handler)),
      stop_(eventfd(0, EFD_CLOEXEC)) {}

Acceptor::~Acceptor() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.descriptor(), 1);
  thread_.join();
  if (stalled_ && role_ == Role::kMain) NotePortResumed();
}

void Acceptor::Run() {
  std::vector<pollfd> watched = {{.fd = stop_.descriptor(), .events = POLLIN}};
  for (const Socket& listener : sockets_->sockets()) {
    watched.push_back({.fd = listener.descriptor(), .events = POLLIN});
  }
  while (true) {
    // A waiting connection keeps its listener readable, so a stalled acceptor only sleeps.
    poll(watched.data(), stalled_ ? 1 : watched.size(), stalled_ ? kRetryMilliseconds : -1);
    if (watched[0].revents != 0) return;
    absl::Status state = CheckRoom();
    for (const Socket& listener : sockets_->sockets()) {
      if (state.ok()) state = AcceptFrom(listener);
    }
    Report(state);
  }
}

absl::Status Acceptor::CheckRoom() const {
  if (role_ == Role::kMonitoring) return absl::OkStatus();
  // The system gives out the lowest free number, so one near the limit means that few are left.
  const Socket lowest_free(fcntl(stop_.descriptor(), F_DUPFD_CLOEXEC, 0));
  const int64_t limit = DescriptorLimit();
  const int64_t reserved = std::min(limit / 4, kMostReservedDescriptors);
  const bool has_room =
      lowest_free.descriptor() >= 0 && lowest_free.descriptor() < limit - reserved;
  return has_room ? absl::OkStatus() : DescriptorLimitError();
}

absl::Status Acceptor::AcceptFrom(const Socket& listener) try {
  Socket connection(accept4(listener.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (connection.descriptor() >= 0) {
    MUSTER_RETURN_IF_ERROR(handler_(std::move(connection)));
    return CheckRoom();
  }
  if (ConcernsOneConnection(errno)) return absl::OkStatus();
  if (errno == EMFILE) return DescriptorLimitError();
  return absl::UnavailableError(std::generic_category().message(errno));
} catch (...) {
  return StatusFromCurrentException();
}

void Acceptor::Report(const absl::Status& state) {
  if (stalled_ == !state.ok()) return;
  stalled_ = !state.ok();
  if (role_ == Role::kMain) stalled_ ? NotePortStalled() : NotePortResumed();
  if (stalled_ && absl::Now() >= next_warning_) {
    LogWarning("connections to ", address(), " have to wait: ", state.message());
    next_warning_ = absl::Now() + kTimeBetweenWarnings;
    stall_was_logged_ = true;
  } else if (!stalled_ && std::exchange(stall_was_logged_, false)) {
    LogInfo("accepting connections to ", address(), " again");
  }
}

}  // namespace muster::internal

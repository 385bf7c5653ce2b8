#include "muster/service/support/listen_options.h"

#include "muster/base/scheduler.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/base/support/timer.h"
#include "muster/service/internal/tls_files.h"

namespace muster::internal {
namespace {

// These would otherwise start during the first request, on a network thread. If the process had run
// out of threads or descriptors by then, there would be no caller to tell.
absl::Status StartBackgroundThreads(const EngineOptions& engine) try {
  const Timer timer(absl::ZeroDuration(), [] {});
  Scheduler::Default()->PostBlocking([] {});
  if (engine.scheduler) engine.scheduler->PostBlocking([] {});
  return absl::OkStatus();
} catch (...) {
  return StatusFromCurrentException();
}

absl::Status CheckRanges(const ServerOptions& options) {
  if (options.lease <= absl::ZeroDuration() || options.lease == absl::InfiniteDuration() ||
      options.keepalive <= absl::ZeroDuration() || options.max_message_bytes <= 0) {
    return InvalidArgument("the lease must be finite, and it, the keepalive and the largest ",
                           "message must be above zero");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status PrepareForAnotherServer(const ServerOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckRanges(options));
  if (options.tls || options.own_user_only.value_or(false)) {
    return InvalidArgument("the server that a service is added to decides who is admitted, so ",
                           "leave out the options tls and own_user_only");
  }
  return StartBackgroundThreads(options.engine);
}

absl::StatusOr<ListenOptions> ToListenOptions(const ServerOptions& options) {
  MUSTER_RETURN_IF_ERROR(CheckRanges(options));
  ListenOptions listen{.keepalive = options.keepalive,
                       .max_message_bytes = options.max_message_bytes,
                       .max_calls = options.max_calls};
  MUSTER_ASSIGN_OR_RETURN(listen.address, Address::Parse(options.address));
  if (options.tls) {
    if (options.tls->certificate_file.empty()) {
      return InvalidArgument("a server with TLS needs a certificate and its key");
    }
    MUSTER_ASSIGN_OR_RETURN(listen.tls, LoadTls(FilesOf(*options.tls)));
  }
  const bool mutual_tls = listen.tls && !listen.tls->authorities.empty();
  MUSTER_RETURN_IF_ERROR(CheckExposure(listen.address, mutual_tls, options.insecure));
  if (!mutual_tls && !options.insecure) {
    const bool own_user_only = options.own_user_only.value_or(!options.engine.data_root.empty());
    listen.other_users = own_user_only ? OtherUsers::kRefused : OtherUsers::kMarked;
  }
  RaiseDescriptorLimit();
  MUSTER_RETURN_IF_ERROR(StartBackgroundThreads(options.engine));
  return listen;
}

}  // namespace muster::internal

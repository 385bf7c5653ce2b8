#include "muster/sites/site.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/rpc/support/network_start.h"
#include "muster/sites/link/identity.h"
#include "muster/sites/site/coordinator_connection.h"
#include "muster/sites/site/responder.h"

namespace muster {
namespace internal {
namespace {

// The pause before dialling again doubles from the first to the second.
constexpr absl::Duration kShortestPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestPause = absl::Seconds(2);
// Each offer is a line in the audit log, so one that was refused is not repeated so soon.
constexpr absl::Duration kPauseAfterRefusedOffer = absl::Seconds(30);

absl::StatusOr<ConnectOptions> HowToDial(const SiteOptions& options) {
  ConnectOptions dial{.connect_timeout = absl::Seconds(10),
                      .keepalive = kSiteKeepalive,
                      .proxy = options.proxy,
                      .max_message_bytes = kMostFrameBytes,
                      .role = "site"};
  MUSTER_ASSIGN_OR_RETURN(dial.address, Address::Parse(options.coordinator));
  MUSTER_ASSIGN_OR_RETURN(dial.tls, LoadMutualTls(options.tls, dial.address));
  if (options.proxy.empty()) return dial;
  // gRPC would ignore any other, and dial directly. The URL may hold a password, so it is not
  // shown.
  if (!options.proxy.starts_with("http://") || dial.address.is_unix()) {
    return InvalidArgument("a proxy's URL must start with http://, and it cannot reach unix:PATH");
  }
  if (!dial.tls) return InvalidArgument("a proxy is beyond loopback, so it needs mutual TLS");
  return dial;
}

absl::StatusOr<std::string> NameOfSite(const SiteOptions& options, const ConnectOptions& dial) {
  std::string name = options.name;
  if (dial.tls) {
    MUSTER_ASSIGN_OR_RETURN(name, NameInCertificate(dial.tls->certificate));
    if (!options.name.empty() && options.name != name) {
      return InvalidArgument("the site is called ", Quote(options.name),
                             ", but its certificate is for ", Quote(name));
    }
  }
  if (name.empty()) return InvalidArgument("a site without a certificate needs a name (--name)");
  MUSTER_RETURN_IF_ERROR(CheckSiteName(name));
  return name;
}

class RunningSite final : public Site {
 public:
  RunningSite(SiteOptions options, ConnectOptions dial, std::unique_ptr<Responder> responder)
      : options_(std::move(options)), dial_(std::move(dial)), responder_(std::move(responder)) {
    if (dial_.tls) certificates_.emplace(*dial_.tls);
    thread_ = StartThread([this] { KeepDialling(); });
  }

  ~RunningSite() override {
    Stop();
    thread_.join();
  }

  const std::string& name() const override { return options_.name; }

  absl::Status state() const override {
    const std::lock_guard lock(mutex_);
    return state_;
  }

  absl::Status Wait(const CancelToken& cancel) override {
    MUSTER_RETURN_IF_ERROR(CheckMayWait());
    while (!stop_.token().cancelled()) {
      MUSTER_RETURN_IF_ERROR(cancel.status());
      stopped_.Wait(0);
    }
    return absl::OkStatus();
  }

 private:
  using Stage = CoordinatorConnection::Stage;

  void Stop() {
    stop_.Cancel(absl::CancelledError("the site has stopped"));
    stopped_.Notify();
  }

  void KeepDialling() {
    absl::Duration pause = kShortestPause;
    while (!stop_.token().cancelled()) {
      const absl::Time start = absl::Now();
      Stage reached = Stage::kGreeted;
      const absl::Status ended = Connect(reached);
      if (stop_.token().cancelled()) return;
      NoteEnd(ended);
      if (ended.ok() && options_.once) return Stop();

      const bool lasted = reached == Stage::kAccepted && absl::Now() - start > kLongestPause;
      pause = lasted ? kShortestPause : std::min(2 * pause, kLongestPause);
      const bool refused = reached == Stage::kOffered && absl::IsFailedPrecondition(ended);
      const absl::Time again = absl::Now() + (refused ? kPauseAfterRefusedOffer : pause);
      while (absl::Now() < again && !stop_.token().cancelled()) stopped_.Wait(0);
    }
  }

  void NoteEnd(const absl::Status& ended) {
    const absl::Status state = ended.ok() ? absl::UnavailableError("the run is over") : ended;
    std::unique_lock lock(mutex_);
    const absl::Status before = std::exchange(state_, state);
    lock.unlock();
    if (ended.ok()) {
      LogInfo("the run at ", dial_.address, " is over");
    } else if (state != before) {
      LogWarning(before.ok() ? "lost " : "cannot join ", dial_.address, ": ", ended.message(),
                 "; trying again");
    }
  }

  // One connection, from dialling to its end. OK if the coordinator said that its run is over.
  absl::Status Connect(Stage& reached) try {
    if (dial_.tls) RenewTls(*dial_.tls);
    MUSTER_ASSIGN_OR_RETURN(const auto connection,
                            CoordinatorConnection::Dial(dial_, {options_.name, process_},
                                                        options_.max_message_bytes, stop_.token()));
    const absl::Cleanup hang_up = [&] {
      reached = connection->stage();
      connection->Hangup();
    };
    coordinator_.reset();
    MUSTER_RETURN_IF_ERROR(Join(*connection));
    for (uint64_t seen = 0;; connection->changes().Wait(seen)) {
      seen = connection->changes().count();
      if (std::optional<absl::Status> end = CheckForEnd(*connection)) return *end;
      if (std::optional<CoordinatorConnection::Task> task = connection->TakeTask()) {
        MUSTER_RETURN_IF_ERROR(Answer(*connection, *task));
      }
    }
  } catch (...) {
    return StatusFromCurrentException();
  }

  absl::Status Join(CoordinatorConnection& connection) {
    const absl::Time deadline = absl::Now() + kJoinTimeout;
    MUSTER_RETURN_IF_ERROR(Await(connection, Stage::kWelcomed, deadline));
    if (certificates_) {
      MUSTER_ASSIGN_OR_RETURN(coordinator_,
                              VerifiedCertificate::Parse(connection.peer_certificate()));
      MUSTER_RETURN_IF_ERROR(certificates_->Check(*coordinator_));
    }
    MUSTER_ASSIGN_OR_RETURN(SiteDescription data, responder_->Introduce(ContextOf(stop_.token())));
    MUSTER_RETURN_IF_ERROR(connection.Offer(
        {std::move(data), options_.policy.noise.has_value(), options_.policy.secure_aggregation}));
    MUSTER_RETURN_IF_ERROR(Await(connection, Stage::kAccepted, deadline));
    LogInfo("joined ", dial_.address, " as ", options_.name);
    const std::lock_guard lock(mutex_);
    state_ = absl::OkStatus();
    return absl::OkStatus();
  }

  absl::Status Await(CoordinatorConnection& connection, Stage stage, absl::Time deadline) {
    for (uint64_t seen = 0;; connection.changes().Wait(seen)) {
      seen = connection.changes().count();
      // A short run may be over before this thread sees that it was accepted.
      const bool has_ended = connection.outcome().has_value();
      if (connection.stage() == stage) return absl::OkStatus();
      MUSTER_RETURN_IF_ERROR(stop_.token().status());
      if (has_ended) {
        const absl::Status end = *CheckForEnd(connection);
        return end.ok() ? absl::UnavailableError("it ended the connection") : end;
      }
      if (absl::Now() > deadline) return absl::DeadlineExceededError("it does not answer");
    }
  }

  // Why the connection is over or must be, if it is so.
  std::optional<absl::Status> CheckForEnd(const CoordinatorConnection& connection) {
    if (stop_.token().cancelled()) return stop_.token().status();
    if (const auto outcome = connection.outcome()) {
      if (outcome->is_violation) responder_->NoteViolation(ContextOf({}), outcome->status);
      return outcome->status;
    }
    const absl::Status good = coordinator_ ? certificates_->Check(*coordinator_) : absl::OkStatus();
    return good.ok() ? std::nullopt : std::optional(good);
  }

  absl::Status Answer(CoordinatorConnection& connection, const CoordinatorConnection::Task& task) {
    RequestContext context = ContextOf(task.cancel);
    context.notify = [&](std::string_view reason) {
      connection.Send(site_message::Waiting{task.id, std::string(reason)}).IgnoreError();
    };
    const site_message::Answer answer{task.id, responder_->Answer(task.request, context)};
    if (task.cancel.cancelled()) return absl::OkStatus();
    // A request can wait long for an approval, and the coordinator may have been revoked meanwhile.
    if (coordinator_) MUSTER_RETURN_IF_ERROR(certificates_->Check(*coordinator_));
    const absl::Status sent = connection.Send(answer);
    if (sent.ok()) return sent;
    return connection.Send(site_message::Answer{
        task.id, Error(sent.code(), "the site cannot send its result; only tensors can leave it")});
  }

  RequestContext ContextOf(const CancelToken& cancel) const {
    return {.coordinator = coordinator_ ? coordinator_->name : dial_.address.ToString(),
            .tls = dial_.tls,
            .cancel = cancel,
            .notify = [](std::string_view /*reason*/) {}};
  }

  const SiteOptions options_;
  const int64_t process_ = std::bit_cast<int64_t>(RandomKey::Fresh().high);
  const CancelSource stop_;
  ChangeSignal stopped_;

  // Only the thread uses these.
  ConnectOptions dial_;
  const std::unique_ptr<Responder> responder_;
  std::optional<CertificateWatch> certificates_;
  std::optional<VerifiedCertificate> coordinator_;

  mutable std::mutex mutex_;
  absl::Status state_ = absl::UnavailableError("the site has not joined yet");

  std::thread thread_;
};

}  // namespace
}  // namespace internal

absl::StatusOr<std::unique_ptr<Site>> Site::Start(SiteOptions options) try {
  if (!options.data) return InvalidArgument("a site needs data");
  if (options.max_message_bytes <= 0) return InvalidArgument("the largest message must be above 0");
  MUSTER_ASSIGN_OR_RETURN(internal::ConnectOptions dial, internal::HowToDial(options));
  MUSTER_ASSIGN_OR_RETURN(options.name, internal::NameOfSite(options, dial));
  MUSTER_RETURN_IF_ERROR(internal::CheckRoomForNetwork());
  MUSTER_ASSIGN_OR_RETURN(auto responder, internal::Responder::Make(options));
  return std::make_unique<internal::RunningSite>(std::move(options), std::move(dial),
                                                 std::move(responder));
} catch (...) {
  return StatusFromCurrentException();
}

}  // namespace muster

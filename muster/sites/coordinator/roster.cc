#include "muster/sites/coordinator/roster.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"

namespace muster::internal {
namespace {

constexpr int kMostApplicantsOfOneName = 2;

// How long a site has to take the end of its stream.
constexpr absl::Duration kLongestEnding = absl::Seconds(2);

absl::Status Denied(const auto&... pieces) {
  return Error(absl::StatusCode::kPermissionDenied, pieces...);
}

// What has been agreed with a site, such as the scaling and its weight, rests on these.
bool IsSameOffer(const SiteInfo& before, const site_message::Offer& offer) {
  return before.data->columns == offer.data.columns && before.data->rows == offer.data.rows &&
         before.adds_noise == offer.adds_noise;
}

}  // namespace

Roster::Roster(CoordinatorOptions options, const std::optional<TlsMaterial>& tls)
    : options_(std::move(options)) {
  if (tls) certificates_.emplace(*tls);
  for (const std::string& name : options_.names) {
    members_[name] = {.info = {.name = name}, .presence = {.away_since = absl::Now()}};
  }
  thread_ = StartThread([this] { Watch(); });
}

void Roster::Serve(std::shared_ptr<ServerCall> call) {
  const std::lock_guard lock(mutex_);
  if (closed_) return call->End(absl::UnavailableError("the coordinator is stopping"));
  applicants_.push_back(
      {SiteConnection::Start(std::move(call), options_.max_message_bytes, changes_),
       absl::Now() + kJoinTimeout});
  changes_->Notify();
}

void Roster::Watch() {
  for (uint64_t seen = 0; !closed_; changes_->Wait(seen)) {
    seen = changes_->count();
    const std::lock_guard lock(mutex_);
    CheckMembers();
    for (Applicant& applicant : std::exchange(applicants_, {})) {
      const absl::StatusOr<bool> joined = Consider(applicant);
      if (!joined.ok()) {
        TurnAway(applicant.connection, joined.status());
      } else if (!*joined) {
        applicants_.push_back(std::move(applicant));
      }
    }
    CheckCompleteness();
    AbortLingeringStreams();
  }
}

void Roster::CheckMembers() {
  for (auto& [name, member] : members_) {
    Presence& presence = member.presence;
    if (!presence.connection) continue;
    if (certificates_) {
      const absl::Status good = certificates_->Check(*presence.certificate);
      if (!good.ok()) presence.connection->End(good);
    }
    const std::optional<absl::Status> outcome = presence.connection->outcome();
    if (!outcome) continue;
    Dismiss(std::exchange(presence.connection, nullptr), *outcome);
    presence.away_since = absl::Now();
    presence.why_away = std::string(outcome->message());
    member.info.connected = false;
    LogWarning("site ", name, " left: ", presence.why_away);
    changes_->Notify();
  }
  // A site that leaves before the run begins, perhaps to correct its name, must not hold a place.
  if (!complete_ && options_.names.empty()) {
    std::erase_if(members_, [](const auto& entry) { return !entry.second.info.connected; });
  }
}

// Tells whether the applicant has joined.
absl::StatusOr<bool> Roster::Consider(Applicant& applicant) {
  SiteConnection& connection = *applicant.connection;
  MUSTER_RETURN_IF_ERROR(connection.outcome().value_or(absl::OkStatus()));
  if (absl::Now() > applicant.deadline) {
    return absl::DeadlineExceededError("the site took too long to introduce itself");
  }
  MUSTER_RETURN_IF_ERROR(CheckCaller(applicant));
  const SiteConnection::Introduction said = connection.introduction();
  if (!said.greeting) return false;
  MUSTER_RETURN_IF_ERROR(CheckSiteName(said.greeting->name));
  if (applicant.certificate && applicant.certificate->name != said.greeting->name) {
    return Denied("the site calls itself ", said.greeting->name, ", but its certificate is for ",
                  Quote(applicant.certificate->name));
  }
  MUSTER_RETURN_IF_ERROR(CheckRoom(*said.greeting));
  connection.Welcome();
  if (!said.offer) return false;
  MUSTER_RETURN_IF_ERROR(Admit(applicant, *said.greeting, *said.offer));
  return true;
}

// It comes before the greeting, so that one site, revoked or not, cannot fill the port with streams
// that say nothing.
absl::Status Roster::CheckCaller(Applicant& applicant) {
  const ServerCall& call = applicant.connection->call();
  if (!certificates_) {
    if (!call.from_another_user()) return absl::OkStatus();
    return Denied("without TLS, a coordinator admits only sites that its own user runs");
  }
  if (!applicant.certificate) {
    MUSTER_ASSIGN_OR_RETURN(applicant.certificate,
                            VerifiedCertificate::Parse(call.peer_certificate()));
  }
  const std::string& name = applicant.certificate->name;
  const auto is_namesake = [&](const Applicant& other) { return other.certificate->name == name; };
  if (std::ranges::count_if(applicants_, is_namesake) >= kMostApplicantsOfOneName) {
    return ResourceExhausted(Quote(name), " is joining on too many connections at once");
  }
  return certificates_->Check(*applicant.certificate);
}

absl::Status Roster::CheckRoom(const site_message::Greeting& greeting) const {
  const auto member = members_.find(greeting.name);
  if (member == members_.end()) {
    if (std::ssize(members_) < options_.sites) return absl::OkStatus();
    return Denied(greeting.name, " is not one of the ", options_.sites, " sites of this run");
  }
  // A site may dial again before this end has noticed that its last connection is dead. But two
  // processes with one name would push each other out for ever.
  const Presence& presence = member->second.presence;
  if (!presence.connection || presence.process == greeting.process) return absl::OkStatus();
  return Error(absl::StatusCode::kAlreadyExists, "another site called ", greeting.name,
               " is connected");
}

absl::Status Roster::Admit(Applicant& applicant, const site_message::Greeting& greeting,
                           const site_message::Offer& offer) {
  auto& [info, presence] = members_[greeting.name];
  const bool returns = complete_ && info.data;
  if (returns && !IsSameOffer(info, offer)) {
    return FailedPrecondition("the columns, the number of rows or the noise of ", greeting.name,
                              " have changed during this run");
  }
  if (presence.connection) Dismiss(presence.connection, absl::AbortedError("it dialled again"));
  info.name = greeting.name;
  info.data = offer.data;
  info.adds_noise = offer.adds_noise;
  info.needs_secure_aggregation = offer.needs_secure_aggregation;
  info.connected = true;
  presence = {.connection = applicant.connection,
              .process = greeting.process,
              .certificate = std::move(applicant.certificate)};
  presence.connection->Accept();
  LogInfo("site ", info.name, returns ? " is back" : " joined", ", with ", offer.data.rows,
          " rows (", CountConnected(), " of ", options_.sites, ")");
  changes_->Notify();
  return absl::OkStatus();
}

void Roster::TurnAway(const std::shared_ptr<SiteConnection>& connection,
                      const absl::Status& reason) {
  Dismiss(connection, reason);
  // The site will dial again and again.
  const std::string text(reason.message());
  if (logged_refusals_.Find(text)) return;
  logged_refusals_.Insert(text, true);
  LogWarning("turned a site away: ", text, " [", connection->call().peer(), "]");
}

void Roster::Dismiss(std::shared_ptr<SiteConnection> connection, const absl::Status& reason) {
  connection->End(reason);
  ending_.push_back({std::move(connection), absl::Now() + kLongestEnding});
}

// A site that never reads would otherwise keep its stream, and all that is queued on it.
void Roster::AbortLingeringStreams() {
  std::erase_if(ending_, [](const EndingStream& stream) {
    if (stream.connection->call().over().cancelled()) return true;
    if (absl::Now() < stream.deadline) return false;
    stream.connection->Abort();
    return true;
  });
}

void Roster::CheckCompleteness() {
  if (complete_) return;
  const int connected = CountConnected();
  if (options_.names.empty() || connected < options_.min_sites.value_or(options_.sites)) {
    enough_since_.reset();
  } else if (!enough_since_) {
    enough_since_ = absl::Now();
  }
  complete_ = connected == options_.sites ||
              (enough_since_ && absl::Now() - *enough_since_ >= options_.patience);
  if (complete_) changes_->Notify();
}

int Roster::CountConnected() const {
  return static_cast<int>(std::ranges::count_if(
      members_, [](const auto& entry) { return entry.second.info.connected; }));
}

absl::StatusOr<std::vector<SiteInfo>> Roster::WaitForSites(const CancelToken& cancel) {
  for (uint64_t seen = 0;; changes_->Wait(seen)) {
    seen = changes_->count();
    const std::lock_guard lock(mutex_);
    if (complete_) break;
    if (closed_) return absl::CancelledError("the coordinator has stopped");
    MUSTER_RETURN_IF_ERROR(
        Annotate(cancel.status(), CountConnected(), " of ", options_.sites, " sites have joined"));
  }
  return sites();
}

std::vector<SiteInfo> Roster::sites() const {
  const std::lock_guard lock(mutex_);
  std::vector<SiteInfo> sites;
  for (const auto& [name, member] : members_) sites.push_back(member.info);
  return sites;
}

Roster::Presence Roster::Find(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  return members_.at(name).presence;
}

void Roster::Record(const Participation& pass) {
  const std::lock_guard lock(mutex_);
  for (const std::string& name : pass.took_part) ++members_.at(name).info.passes_taken;
  for (const auto& absence : pass.left_out) ++members_.at(absence.site).info.passes_missed;
}

void Roster::Close() {
  if (closed_.exchange(true)) return;
  changes_->Notify();
  thread_.join();

  std::unique_lock lock(mutex_);
  for (const Applicant& applicant : std::exchange(applicants_, {})) {
    applicant.connection->End(absl::UnavailableError("the coordinator is stopping"));
  }
  ending_.clear();
  bool told_any = false;
  for (auto& [name, member] : members_) {
    if (!std::exchange(member.info.connected, false)) continue;
    std::exchange(member.presence.connection, nullptr)->End(absl::OkStatus());
    told_any = true;
  }
  lock.unlock();
  // Closing a socket that has unread input discards what the kernel has yet to send.
  if (told_any) absl::SleepFor(absl::Milliseconds(100));
}

}  // namespace muster::internal

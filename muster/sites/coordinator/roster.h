// Which sites make up the federation, and which of them are connected.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "muster/base/support/lru_cache.h"
#include "muster/sites/coordinator.h"
#include "muster/sites/coordinator/site_connection.h"
#include "muster/sites/link/identity.h"

namespace muster::internal {

// A thread of its own admits the sites, notices those that have gone, and drops those whose
// certificates are no longer good. Safe on any thread.
class Roster {
 public:
  struct Presence {
    std::shared_ptr<SiteConnection> connection;  // Null while the site is away.
    absl::Time away_since;
    std::string why_away = "it has not joined";
    int64_t process = 0;  // See site_message::Greeting.
    std::optional<VerifiedCertificate> certificate;
  };

  // The options have been checked, and `sites` is set. It may throw, if it gets no thread.
  Roster(CoordinatorOptions options, const std::optional<TlsMaterial>& tls);
  ~Roster() { Close(); }

  const CoordinatorOptions& options() const { return options_; }

  // Notified of whatever happens on any connection.
  const ChangeSignal& changes() const { return *changes_; }

  // Takes a call of the method Join.
  void Serve(std::shared_ptr<ServerCall> call);

  // As the methods of Coordinator.
  absl::StatusOr<std::vector<SiteInfo>> WaitForSites(const CancelToken& cancel);
  std::vector<SiteInfo> sites() const;

  // For a site of a federation that is complete.
  Presence Find(const std::string& name) const;
  void Record(const Participation& pass);

  // Tells the sites that the run is over, and gives that a moment to reach them. Call it once at a
  // time.
  void Close();

 private:
  struct Member {
    SiteInfo info;
    Presence presence;
  };
  struct Applicant {
    std::shared_ptr<SiteConnection> connection;
    absl::Time deadline;
    std::optional<VerifiedCertificate> certificate;
  };

  struct EndingStream {
    std::shared_ptr<SiteConnection> connection;
    absl::Time deadline;
  };

  void Watch();

  // These need the lock.
  void CheckMembers();
  absl::StatusOr<bool> Consider(Applicant& applicant);
  absl::Status CheckCaller(Applicant& applicant);
  absl::Status CheckRoom(const site_message::Greeting& greeting) const;
  absl::Status Admit(Applicant& applicant, const site_message::Greeting& greeting,
                     const site_message::Offer& offer);
  void TurnAway(const std::shared_ptr<SiteConnection>& connection, const absl::Status& reason);
  void Dismiss(std::shared_ptr<SiteConnection> connection, const absl::Status& reason);
  void AbortLingeringStreams();
  void CheckCompleteness();
  int CountConnected() const;

  const CoordinatorOptions options_;
  const std::shared_ptr<ChangeSignal> changes_ = std::make_shared<ChangeSignal>();
  std::optional<CertificateWatch> certificates_;
  std::atomic<bool> closed_ = false;

  mutable std::mutex mutex_;  // Guards all that follows.
  std::vector<Applicant> applicants_;
  std::vector<EndingStream> ending_;
  std::map<std::string, Member> members_;
  bool complete_ = false;  // From then on, no member is added or removed.
  std::optional<absl::Time> enough_since_;
  LruCache<std::string, bool> logged_refusals_{kMostSites};

  std::thread thread_;
};

}  // namespace muster::internal

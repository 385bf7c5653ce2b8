#include "muster/sites/coordinator/roster_cohort.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"

namespace muster::internal {
namespace {

// The request itself may be what ends the site, or its connection.
constexpr int kMostTries = 3;

}  // namespace

RosterCohort::RosterCohort(Roster& roster, const std::vector<std::string>& names,
                           CancelToken cancel)
    : roster_(roster), options_(roster.options()), cancel_(std::move(cancel)) {
  for (const std::string& name : names) sites_.push_back({name});
  const int count = static_cast<int>(names.size());
  least_ = std::min(options_.min_sites.value_or(count / 2 + 1), count);
}

absl::StatusOr<SiteCohort::Answers> RosterCohort::Ask(
    absl::FunctionRef<SiteRequest(size_t site)> request, const AskOptions& options) {
  std::vector<Exchange> exchanges(size(), {.deadline = absl::Now() + options_.timeout});
  const absl::Status status = AwaitAnswers(request, options, exchanges);
  Answers answers;
  for (Exchange& exchange : exchanges) {
    if (exchange.connection) exchange.connection->CancelRequest();
    answers.push_back(std::move(exchange.answer));
  }
  MUSTER_RETURN_IF_ERROR(status);
  return answers;
}

absl::Status RosterCohort::AwaitAnswers(absl::FunctionRef<SiteRequest(size_t site)> request,
                                        const AskOptions& options,
                                        std::vector<Exchange>& exchanges) {
  const int least = std::max(least_, options.least);
  for (uint64_t seen = 0;; roster_.changes().Wait(seen)) {
    seen = roster_.changes().count();
    MUSTER_RETURN_IF_ERROR(cancel_.status());
    int answered = 0;
    int expected = 0;
    for (size_t i = 0; i < size(); ++i) {
      Site& site = sites_[i];
      Exchange& exchange = exchanges[i];
      const auto is_open = [&] { return !site.left_out && !exchange.answer; };
      if (is_open() && exchange.connection) {
        MUSTER_RETURN_IF_ERROR(Collect(site, exchange, options.repeatable));
      }
      if (is_open() && !exchange.connection) {
        MUSTER_RETURN_IF_ERROR(Send(site, exchange, [&] { return request(i); }));
      }
      answered += exchange.answer ? 1 : 0;
      expected += is_open() && !exchange.overdue ? 1 : 0;
    }
    MUSTER_RETURN_IF_ERROR(CheckEnoughRemain(least));
    // Below the least number, even a site that has long been away is worth waiting for.
    if (expected == 0 && answered >= least) break;
  }
  for (size_t i = 0; i < size(); ++i) {
    if (!sites_[i].left_out) sites_[i].left_out = exchanges[i].overdue;
  }
  return absl::OkStatus();
}

absl::Status RosterCohort::Collect(Site& site, Exchange& exchange, bool repeatable) const {
  // In this order, so that an answer that came just before the end is not missed.
  const std::optional<absl::Status> outcome = exchange.connection->outcome();
  SiteConnection::Progress progress = exchange.connection->TakeProgress();
  if (progress.waits && !std::exchange(exchange.waits_for_owner, true)) {
    LogInfo("site ", site.name, " waits ", *progress.waits);
    exchange.deadline += options_.approval_timeout;
  }
  if (progress.answer) {
    MUSTER_RETURN_IF_ERROR(Annotate(progress.answer->status(), "site ", site.name));
    exchange.answer = **std::move(progress.answer);
    site.process = exchange.process;
  } else if (outcome) {
    exchange.connection = nullptr;
    if (!repeatable || exchange.tries == kMostTries)
      site.left_out = std::string(outcome->message());
  } else if (absl::Now() >= exchange.deadline) {
    exchange.connection->CancelRequest();
    site.left_out = exchange.waits_for_owner
                        ? "its owner did not approve the computation in time"
                        : Concat("it did not answer in ", absl::FormatDuration(options_.timeout));
  }
  return absl::OkStatus();
}

absl::Status RosterCohort::Send(Site& site, Exchange& exchange,
                                absl::FunctionRef<SiteRequest()> request) const {
  const Roster::Presence presence = roster_.Find(site.name);
  const absl::Time now = absl::Now();
  exchange.overdue.reset();
  if (now >= exchange.deadline) {
    site.left_out = presence.connection ? "it does not read its requests" : presence.why_away;
  } else if (!presence.connection) {
    if (now - presence.away_since >= options_.patience) exchange.overdue = presence.why_away;
  } else if (site.process && site.process != presence.process) {
    site.left_out = "it was restarted in the middle of the pass";
  } else if (presence.connection->is_ready() && !presence.connection->outcome()) {
    exchange.connection = presence.connection;
    exchange.process = presence.process;
    ++exchange.tries;
    return exchange.connection->Request(request());
  }
  return absl::OkStatus();
}

absl::Status RosterCohort::LeaveOut(size_t site, std::string reason) {
  sites_[site].left_out = FitForLog(reason);  // It may quote the site's answer.
  return CheckEnoughRemain(least_);
}

absl::Status RosterCohort::CheckEnoughRemain(int least) const {
  std::vector<std::string> absences;
  for (const Site& site : sites_) {
    if (site.left_out) absences.push_back(Concat("; ", site.name, ": ", *site.left_out));
  }
  const auto remaining = std::ssize(sites_) - std::ssize(absences);
  if (remaining >= least) return absl::OkStatus();
  return Error(absl::StatusCode::kUnavailable, "the computation needs ", least, " sites, and only ",
               remaining, " of ", size(), " remain", Join(absences, ""));
}

Participation RosterCohort::participation() const {
  Participation pass;
  for (const Site& site : sites_) {
    if (site.contributed || !site.left_out) {
      pass.took_part.push_back(site.name);
    } else {
      pass.left_out.push_back({site.name, *site.left_out});
    }
  }
  std::ranges::sort(pass.took_part);
  std::ranges::sort(pass.left_out, {}, &Participation::Absence::site);
  return pass;
}

}  // namespace muster::internal

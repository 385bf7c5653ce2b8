#include "muster/sites/coordinator/site_runner.h"

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/base/support/system/process_limits.h"
#include "muster/executors/support/passes/own_runner.h"
#include "muster/sites/coordinator/roster_cohort.h"
#include "muster/sites/coordinator/site_pass.h"

namespace muster::internal {
namespace {

// The site whose data the client refers to, if it refers to any.
absl::StatusOr<std::optional<std::string>> SiteNamedBy(const Pass& pass, int64_t offset) {
  std::optional<std::string> named;
  for (const Value& reference : DataReferencesOf(pass, offset)) {
    const auto site = SiteOfReference(*reference.computation().As<Computation::Data>());
    if (!site) return InvalidArgument("a site has only its own data, and not ", reference);
    if (named && *named != *site) {
      return InvalidArgument("client ", offset, " refers to the data of two sites, ", Quote(*named),
                             " and ", Quote(*site));
    }
    named = *site;
  }
  return named;
}

absl::StatusOr<std::vector<std::string>> SiteOfEachClient(const Pass& pass,
                                                          const std::vector<SiteInfo>& sites) {
  const auto miscount = [&] {
    return InvalidArgument("each site is one client, but there are ", pass.range.total,
                           " clients and ", sites.size(), " sites");
  };
  if (pass.range.total > std::ssize(sites)) return miscount();
  std::vector<std::string> names;
  for (int64_t offset = 0; offset < pass.range.count; ++offset) {
    MUSTER_ASSIGN_OR_RETURN(const std::optional<std::string> named, SiteNamedBy(pass, offset));
    if (!named && pass.range.count != std::ssize(sites)) return miscount();
    const std::string name = named.value_or(sites[offset].name);
    if (std::ranges::find(sites, name, &SiteInfo::name) == sites.end()) {
      return NotFound(Quote(name), " is not a site of this run");
    }
    if (std::ranges::count(names, name) > 0) {
      return InvalidArgument("each site is one client, but two clients are at ", name);
    }
    names.push_back(name);
  }
  return names;
}

bool IsKeep(const Sink& sink) { return sink.kind == Sink::Kind::kKeep; }

absl::Status CheckMembersAreWhole(const Pass& pass, const Participation& participation) {
  if (participation.left_out.empty() || std::ranges::all_of(pass.sinks, &Sink::folds)) {
    return absl::OkStatus();
  }
  const auto& [site, reason] = participation.left_out[0];
  return Error(absl::StatusCode::kUnavailable, "a value at the clients needs every site, and ",
               site, " was left out: ", reason);
}

}  // namespace

SiteRunner::SiteRunner(std::shared_ptr<Roster> roster, std::shared_ptr<DirectCaller> caller)
    : roster_(std::move(roster)),
      caller_(std::move(caller)),
      thread_(StartThread([this] { Work(); })) {}

Pending<PassResult> SiteRunner::Run(Pass pass, const CancelToken& cancel) {
  if (pass.delegation.has_parent() || std::ranges::all_of(pass.sinks, IsKeep)) {
    return Unimplemented("a coordinator of sites cannot be a worker of a pool");
  }
  Job job{std::move(pass), CancelSource(cancel)};
  Pending<PassResult> result = job.promise.pending();
  job.on_cancel = job.cancel.token().OnCancel([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->DropCancelled();
  });
  {
    const std::lock_guard lock(mutex_);
    MUSTER_RETURN_IF_ERROR(stop_.token().status());
    MUSTER_RETURN_IF_ERROR(job.cancel.token().status());
    jobs_.push_back(std::move(job));
  }
  changed_.notify_one();
  return result;
}

Pending<WorkerInfo> SiteRunner::Ask(WorkerQuery /*query*/, const CancelToken& /*cancel*/) {
  return Unimplemented("a coordinator of sites cannot be a worker of a pool");
}

// A pass that is cancelled should not have to wait for its turn to say so.
void SiteRunner::DropCancelled() {
  std::list<Job> dropped;
  {
    const std::lock_guard lock(mutex_);
    for (auto job = jobs_.begin(); job != jobs_.end();) {
      const auto next = std::next(job);
      if (job->cancel.token().cancelled()) dropped.splice(dropped.end(), jobs_, job);
      job = next;
    }
  }
  for (Job& job : dropped) job.promise.Set(job.cancel.token().status());
}

void SiteRunner::Stop() {
  stop_.Cancel(absl::CancelledError("the coordinator has stopped"));
  // Taking the lock keeps the thread from missing this between its check and its wait.
  std::unique_lock lock(mutex_);
  changed_.notify_one();
  lock.unlock();
  if (thread_.joinable()) thread_.join();
}

void SiteRunner::Work() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !jobs_.empty() || stop_.token().cancelled(); });
    if (jobs_.empty()) return;
    Job job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    const CancelRegistration on_stop = stop_.token().OnCancel(
        [cancel = job.cancel, stop = stop_.token()] { cancel.Cancel(stop.status()); });
    job.promise.Set(RunNow(std::move(job.pass), job.cancel.token()));
  }
}

absl::StatusOr<PassResult> SiteRunner::RunNow(Pass pass, const CancelToken& cancel) try {
  const CoordinatorOptions& options = roster_->options();
  const CancelSource joining(cancel, absl::Now() + options.timeout);
  MUSTER_ASSIGN_OR_RETURN(const auto sites, roster_->WaitForSites(joining.token()));
  MUSTER_ASSIGN_OR_RETURN(const auto names, SiteOfEachClient(pass, sites));

  // A site neither hands over nor remembers members for a later pass, which computes them again.
  const std::vector<Sink> planned = pass.sinks;
  std::erase_if(pass.sinks, IsKeep);
  for (ClientStep& step : pass.steps) step.cache_id = {};

  RosterCohort cohort(*roster_, names, cancel);
  MUSTER_ASSIGN_OR_RETURN(std::vector<SinkResult> ran,
                          RunPassAtSites(pass, cohort, options, *caller_, cancel));
  const Participation participation = cohort.participation();
  Report(participation);
  MUSTER_RETURN_IF_ERROR(CheckMembersAreWhole(pass, participation));

  PassResult result;
  auto next = ran.begin();
  for (const Sink& sink : planned) {
    result.sinks.push_back(IsKeep(sink) ? SinkResult{Unimplemented("a site keeps no members")}
                                        : std::move(*next++));
  }
  return result;
} catch (...) {
  return StatusFromCurrentException();
}

void SiteRunner::Report(const Participation& pass) {
  roster_->Record(pass);
  std::vector<std::string> left_out;
  for (const auto& [site, reason] : pass.left_out) {
    left_out.push_back(site);
    if (std::ranges::count(last_left_out_, site) == 0) {
      LogWarning("going on without site ", site, ": ", reason);
    }
  }
  last_left_out_ = std::move(left_out);
  if (roster_->options().on_pass) roster_->options().on_pass(pass);
}

}  // namespace muster::internal

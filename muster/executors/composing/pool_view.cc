#include "muster/executors/composing/pool_view.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/time/clock.h"
#include "muster/base/status.h"
#include "muster/executors/support/pool_errors.h"

namespace muster::internal {
namespace {

// Each child for which `reason` gives a text, with that text.
std::string ListReasons(const Children& children,
                        absl::FunctionRef<std::string(const Child&)> reason) {
  constexpr size_t kLongest = 1500;  // A large pool must not make the message unreadable.
  std::string text;
  int unnamed = 0;
  for (const auto& child : children) {
    const std::string why = reason(*child);
    if (why.empty()) continue;
    if (text.size() > kLongest) {
      ++unnamed;
    } else {
      text += Concat(text.empty() ? "" : "; ", child->name(), ": ", why);
    }
  }
  return unnamed == 0 ? text : Concat(text, "; and ", unnamed, " more, which the log names");
}

bool LacksWorkers(const WorkerInfo& info) { return !info.absent.empty() || info.awaits_answer; }

}  // namespace

WorkerInfo MergeAnswers(const Answers& answers) {
  WorkerInfo all;
  for (const Answer& answer : answers) all.Merge(answer.info, answer.child->name());
  return all;
}

std::string DescribeOtherNumerics(std::string_view found, std::string_view wanted) {
  const auto instructions = [](std::string_view name) { return name.substr(0, name.find('-')); };
  return Concat("the numerics class ", found, ", and this run keeps to ", wanted,
                instructions(found) == instructions(wanted)
                    ? " (their versions of Muster or of the system's math libraries differ)"
                    : " (set MUSTER_MAX_ISA to the narrower of the two for every process)");
}

void PoolView::Refresh() {
  children_ = pool_->Refresh();
  for (auto& [child, coordinator] : coordinators_) {
    const std::optional<WorkerInfo>& info = coordinator.info;
    coordinator.due |= info && (LacksWorkers(*info) || ThreadsOf(*child) == 0);
  }
}

bool PoolView::IsOnRoute(const Child::Profile& profile) const {
  return profile.coordinator == pool_->id() ||
         (profile.coordinator != 0 && std::ranges::count(route_.excluded, profile.coordinator) > 0);
}

Route PoolView::RouteTo(const Child& child) const {
  Route route{route_.excluded, route_.depth + 1};
  route.excluded.push_back(pool_->id());
  const int64_t target = child.profile().coordinator;
  if (target == 0) return route;
  for (const auto& other : children_) {
    const Child::Profile profile = other->profile();
    const bool is_coordinator_in_use = profile.threads > 0 && profile.coordinator != 0;
    if (is_coordinator_in_use && profile.coordinator != target && !IsOnRoute(profile)) {
      route.excluded.push_back(profile.coordinator);
    }
  }
  return route;
}

Pending<Answers> PoolView::Ask(const Children& children, const WorkerQuery& query,
                               const CancelToken& cancel) const {
  // Each child's callback owns this, so it is destroyed, and gives its result, after the last one.
  struct Gathering {
    ~Gathering() {
      std::erase_if(answers, [](const Answer& answer) { return !answer.child; });
      promise.Set(std::move(answers));
    }
    Answers answers;
    Promise<Answers> promise;
  };
  const auto gathering = std::make_shared<Gathering>();
  gathering->answers.resize(children.size());
  // Identifying data may mean reading all of it, so an answer may take as long as a range.
  const CancelSource timed(cancel, absl::Now() + pool_->settings().faults.range_timeout);
  for (size_t i = 0; i < children.size(); ++i) {
    const std::shared_ptr<Child>& child = children[i];
    child->runner()
        .Ask({RouteTo(*child), query.locate, query.identify}, timed.token())
        .OnReady([gathering, i, child, cancel](absl::StatusOr<WorkerInfo> reply) {
          if (IsOwnFailure(reply.status())) reply = WorkerInfo{.failure = reply.status()};
          if (reply.ok()) {
            gathering->answers[i] = {child, *std::move(reply)};
          } else if (!cancel.cancelled()) {
            child->ReportFailure(reply.status());
          }
        });
  }
  return gathering->promise.pending();
}

Children PoolView::Reachable() const {
  Children reachable;
  for (const auto& child : children_) {
    const Child::Profile profile = child->profile();
    if (profile.threads > 0 && !IsOnRoute(profile)) reachable.push_back(child);
  }
  return reachable;
}

bool PoolView::HasNewlyReachable(const Answers& answers) const {
  absl::flat_hash_set<const Child*> answered;
  for (const Answer& answer : answers) answered.insert(answer.child.get());
  return std::ranges::any_of(Reachable(),
                             [&](const auto& child) { return !answered.contains(child.get()); });
}

Children PoolView::TakeDueCoordinators() {
  Children due;
  for (const auto& child : children_) {
    const Child::Profile profile = child->profile();
    if (profile.threads == 0 || profile.coordinator == 0 || IsOnRoute(profile)) continue;
    Coordinator& coordinator = coordinators_.try_emplace(child.get(), child).first->second;
    if (coordinator.asking || !coordinator.due) continue;
    coordinator.due = false;
    coordinator.asking = true;
    due.push_back(child);
  }
  return due;
}

void PoolView::Record(const Answer& answer) {
  coordinators_[answer.child.get()] = {answer.child, answer.info, /*due=*/false};
}

const WorkerInfo* PoolView::FindInfo(const Child& child) const {
  const auto found = coordinators_.find(&child);
  return found != coordinators_.end() && found->second.info ? &*found->second.info : nullptr;
}

int64_t PoolView::ThreadsOf(const Child& child) const {
  const Child::Profile profile = child.profile();
  if (pool_->settings().in_process) return profile.threads;
  if (profile.coordinator == 0) return profile.numerics == numerics_ ? profile.threads : 0;
  const WorkerInfo* const info = FindInfo(child);
  if (profile.threads == 0 || info == nullptr || IsOnRoute(profile)) return 0;
  const auto workers = info->by_numerics.find(numerics_);
  return workers != info->by_numerics.end() ? workers->second.threads : 0;
}

bool PoolView::AwaitsAnswer(const Child& child) const {
  if (child.is_new()) return true;
  const Child::Profile profile = child.profile();
  if (profile.threads == 0 || profile.coordinator == 0 || IsOnRoute(profile)) return false;
  const WorkerInfo* const info = FindInfo(child);
  return info == nullptr || info->awaits_answer;
}

bool PoolView::MayServe(const Child& child) const {
  return ThreadsOf(child) > 0 || AwaitsAnswer(child);
}

std::vector<std::string> PoolView::Classes() const {
  std::vector<std::string> classes;
  for (const auto& child : children_) {
    const Child::Profile profile = child->profile();
    if (profile.threads == 0) continue;
    if (profile.coordinator == 0) {
      classes.push_back(profile.numerics);
    } else if (const WorkerInfo* const info = FindInfo(*child)) {
      for (const auto& [numerics, workers] : info->by_numerics) classes.push_back(numerics);
    }
  }
  return classes;
}

bool PoolView::AwaitsAnswers() const {
  return std::ranges::any_of(children_, [&](const auto& child) { return AwaitsAnswer(*child); });
}

bool PoolView::HasAbsentWorkers() const {
  return std::ranges::any_of(children_, [&](const auto& child) {
    const WorkerInfo* const info = FindInfo(*child);
    return !child->is_healthy() || (info != nullptr && LacksWorkers(*info));
  });
}

std::string PoolView::WhyAbsent(const Child& child) const {
  if (const absl::Status failure = child.failure(); !failure.ok()) {
    return failure.message().empty() ? failure.ToString() : std::string(failure.message());
  }
  if (child.is_new()) return "no answer yet";
  const WorkerInfo* const info = FindInfo(child);
  if (info == nullptr || info->absent.empty()) return "";
  return Concat("its pool lacks (", info->absent, ")");
}

std::string PoolView::WhyUnused(const Child& child) const {
  const Child::Profile profile = child.profile();
  if (profile.threads == 0 || pool_->settings().in_process) return "";
  if (profile.coordinator == pool_->id()) return "it is this coordinator itself";
  if (IsOnRoute(profile)) return "it is a coordinator that a pool above this one already uses";
  if (profile.coordinator == 0) {
    if (numerics_.empty() || profile.numerics == numerics_) return "";
    return Concat("it has ", DescribeOtherNumerics(profile.numerics, numerics_));
  }
  const WorkerInfo* const info = FindInfo(child);
  if (info == nullptr || info->awaits_answer || ThreadsOf(child) > 0) return "";
  if (info->by_numerics.empty()) return "it is a coordinator without workers";
  if (numerics_.empty()) return "";
  return Concat("its workers have ",
                DescribeOtherNumerics(info->by_numerics.begin()->first, numerics_));
}

std::string PoolView::DescribeAbsent() const {
  return ListReasons(children_, [&](const Child& child) { return WhyAbsent(child); });
}

std::string PoolView::DescribeUnusable() const {
  return ListReasons(children_, [&](const Child& child) {
    const std::string unused = WhyUnused(child);
    const std::string absent = WhyAbsent(child);
    return Concat(unused, unused.empty() || absent.empty() ? "" : ", and ", absent);
  });
}

void PoolView::LogUnused() const {
  for (const auto& child : children_) {
    if (const std::string why = WhyUnused(*child); !why.empty()) child->ReportUnused(why);
  }
}

}  // namespace muster::internal

#include "muster/learning/run/cohort.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <deque>
#include <utility>

#include "muster/base/scheduler.h"
#include "muster/base/status.h"
#include "muster/learning/round/trees.h"

namespace muster::internal {
namespace {

// An executor adds up to so many clients in a plain binary tree. If each part is a subtree of the
// cohort's, and the parts are merged as in that tree, then the bits do not depend on their sizes.
constexpr size_t kLargestPart = 128;

struct Member {
  const Participant* participant;
  Value data;
  Value state;
};

absl::StatusOr<Value> Stack(const std::vector<Value>& values) {
  std::vector<std::vector<Tensor>> rows;
  for (const Value& value : values) rows.push_back(Flatten(value));
  std::vector<Tensor> stacks;
  for (const Tensor& first : rows[0]) {
    MUSTER_ASSIGN_OR_RETURN(
        Tensor stack, Tensor::Allocate(first.dtype(), first.shape().WithLeading(std::ssize(rows))));
    for (size_t row = 0; row < rows.size(); ++row) {
      std::memcpy(stack.mutable_bytes() + row * first.byte_size(), rows[row][stacks.size()].bytes(),
                  first.byte_size());
    }
    stacks.push_back(std::move(stack));
  }
  return Unflatten(TypeOf(values[0]), stacks);
}

class CohortRun {
 public:
  CohortRun(const CohortTask& task, std::span<const Participant> cohort)
      : task_(task),
        cohort_(cohort),
        in_parts_(task.clients.has_loaders() || !task.states.empty()) {}

  absl::StatusOr<CohortResult> Run() && {
    while (done_ < cohort_.size()) {
      MUSTER_ASSIGN_OR_RETURN(const size_t size, PreparePart());
      MUSTER_ASSIGN_OR_RETURN(Value totals, TrainPart(size));
      done_ += size;
      subtrees_.push_back({size, std::move(totals)});
      while (subtrees_.size() > 1 && subtrees_.rbegin()[0].size == subtrees_.rbegin()[1].size) {
        MUSTER_RETURN_IF_ERROR(MergeLastTwo());
      }
    }
    while (subtrees_.size() > 1) MUSTER_RETURN_IF_ERROR(MergeLastTwo());

    CohortResult result;
    MUSTER_ASSIGN_OR_RETURN(
        result.totals,
        subtrees_.empty() ? task_.context.Invoke(task_.round.no_totals, std::nullopt, task_.options)
                          : std::move(subtrees_[0].totals));
    if (!task_.round.gathers) result.aggregated = *result.totals.Find("aggregated");
    if (!gathered_.empty()) {
      MUSTER_ASSIGN_OR_RETURN(result.aggregated, Stack(gathered_));
    }
    return result;
  }

 private:
  struct Subtree {
    size_t size;
    Value totals;
  };

  // The memory that a member takes beyond what the run holds anyway.
  int64_t LoadedBytes(const Member& member) const {
    const bool is_loaded = task_.clients[member.participant->client].load != nullptr;
    return is_loaded ? static_cast<int64_t>(member.data.MemorySize()) : 0;
  }

  bool IsFull() const {
    if (!in_parts_ || ready_.empty()) return false;
    if (loaded_bytes_ >= task_.memory) return true;
    // A running client holds several times its state, so fewer than one a core would save little.
    const auto cores = std::bit_ceil(static_cast<size_t>(cores_));
    const int64_t state_bytes = 2 * task_.states.state_bytes() * std::ssize(ready_);
    return ready_.size() >= cores && loaded_bytes_ + state_bytes >= task_.memory;
  }

  // Reads clients until there are enough for the next part, and gives its size.
  absl::StatusOr<size_t> PreparePart() {
    const size_t left = cohort_.size() - done_;
    const size_t subtree = size_t{1} << std::countr_zero(done_ | kLargestPart);
    const size_t most = in_parts_ ? std::min(left, subtree) : left;
    while (ready_.size() < most && !IsFull()) {
      MUSTER_RETURN_IF_ERROR(task_.options.cancel.status());
      Member member{&cohort_[done_ + ready_.size()]};
      MUSTER_ASSIGN_OR_RETURN(member.data, task_.clients.Get(member.participant->client));
      if (task_.round.takes_own) {
        MUSTER_ASSIGN_OR_RETURN(member.state, task_.states.Get(member.participant->client));
      }
      loaded_bytes_ += LoadedBytes(member);
      ready_.push_back(std::move(member));
    }
    return ready_.size() >= most ? most : std::bit_floor(ready_.size());
  }

  Value TakeArgument(size_t size) {
    const auto or_empty = [](const auto& number) { return number ? Value(*number) : Value(); };
    std::vector<Value> models;
    std::vector<Value> data;
    std::vector<Value> ids;
    std::vector<Value> own;
    for (size_t i = 0; i < size; ++i, ready_.pop_front()) {
      Member& member = ready_.front();
      const Participant& participant = *member.participant;
      loaded_bytes_ -= LoadedBytes(member);
      if (participant.model) models.push_back(*participant.model);
      data.push_back(std::move(member.data));
      ids.emplace_back(participant.client);
      if (!task_.round.takes_own) continue;
      own.push_back(Value::Tuple({std::move(member.state), or_empty(participant.attacks),
                                  or_empty(participant.staleness)}));
    }
    return Value::Tuple(
        {models.empty() ? Value::AtAllClients(task_.model) : Value::AtClients(std::move(models)),
         Value::AtAllClients(task_.inputs), Value::AtAllClients(task_.frozen),
         Value::AtClients(std::move(data)), Value::AtClients(std::move(ids)),
         own.empty() ? Value() : Value::AtClients(std::move(own))});
  }

  absl::StatusOr<Value> TrainPart(size_t size) {
    const absl::StatusOr<Value> result =
        task_.context.Invoke(task_.round.train, TakeArgument(size), task_.options);
    if (!result.ok()) return WithClientNamed(result.status(), size);
    for (size_t i = 0; task_.round.keeps && i < size; ++i) {
      const Value& kept = (*result)[1].members()[i];
      if (!task_.states.empty()) {
        MUSTER_RETURN_IF_ERROR(task_.states.Stage(cohort_[done_ + i].client, kept[0]));
      }
      if (task_.round.gathers && kept[1][1].tensor().scalar<double>() > 0)
        gathered_.push_back(kept[1]);
    }
    return (*result)[0].member();
  }

  // An executor knows a client only by its position in the part, which would mislead the user.
  absl::Status WithClientNamed(const absl::Status& status, size_t size) const {
    std::string message(status.message());
    for (size_t i = 0; i < size; ++i) {
      const std::string position = Concat("[client ", i, "]");
      const size_t at = message.rfind(position);
      if (at == std::string::npos) continue;
      const int64_t client = cohort_[done_ + i].client;
      message.replace(at, position.size(),
                      Concat("[", DescribeClient(task_.clients[client], client), "]"));
      return {status.code(), message};
    }
    return status;
  }

  absl::Status MergeLastTwo() {
    Subtree right = std::move(subtrees_.back());
    subtrees_.pop_back();
    Subtree& left = subtrees_.back();
    std::vector<Value> both;
    both.push_back(std::move(left.totals));
    both.push_back(std::move(right.totals));
    left.size += right.size;
    MUSTER_ASSIGN_OR_RETURN(
        left.totals,
        task_.context.Invoke(task_.round.merge, Value::Tuple(std::move(both)), task_.options));
    return absl::OkStatus();
  }

  const CohortTask& task_;
  const std::span<const Participant> cohort_;
  const bool in_parts_;
  const int cores_ = in_parts_ ? Scheduler::UsableCores() : 1;

  size_t done_ = 0;
  std::deque<Member> ready_;  // The participants that follow those that are done.
  int64_t loaded_bytes_ = 0;  // Of those.
  std::vector<Subtree> subtrees_;
  std::vector<Value> gathered_;
};

}  // namespace

absl::StatusOr<CohortResult> TrainCohort(const CohortTask& task,
                                         std::span<const Participant> cohort) {
  return CohortRun(task, cohort).Run();
}

}  // namespace muster::internal

#include "muster/cluster/cluster_spec.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "muster/base/status.h"
#include "muster/rpc/support/address.h"

namespace muster::cluster {
namespace {

constexpr int kHighestTask = 1'000'000'000;

bool IsJobName(std::string_view name) {
  return !name.empty() && absl::ascii_isalpha(name[0]) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

absl::StatusOr<std::map<int, std::string>> ParseTasks(absl::string_view text) {
  std::map<int, std::string> tasks;
  int number = 0;
  for (absl::string_view task : absl::StrSplit(text, ',', absl::SkipWhitespace())) {
    task = absl::StripAsciiWhitespace(task);
    const size_t at = task.find('@');
    if (at != absl::string_view::npos && !absl::StartsWith(task, "unix:")) {
      if (!absl::SimpleAtoi(task.substr(0, at), &number) || number > kHighestTask) {
        return InvalidArgument(Quote(FromAbsl(task)), " does not start with a task's number");
      }
      task.remove_prefix(at + 1);
    }
    if (!tasks.emplace(number, task).second) {
      return InvalidArgument("task ", number, " is given twice");
    }
    ++number;
  }
  if (tasks.empty()) return InvalidArgument("there are no tasks");
  return tasks;
}

}  // namespace

absl::StatusOr<ClusterSpec> ClusterSpec::Parse(std::string_view text) {
  ClusterSpec cluster;
  for (const absl::string_view job : absl::StrSplit(ToAbsl(text), ';', absl::SkipWhitespace())) {
    const size_t equals = job.find('=');
    if (equals == absl::string_view::npos) {
      return InvalidArgument("expected JOB=HOST:PORT,... but got ", Quote(FromAbsl(job)));
    }
    const std::string name(absl::StripAsciiWhitespace(job.substr(0, equals)));
    absl::StatusOr<std::map<int, std::string>> tasks = ParseTasks(job.substr(equals + 1));
    MUSTER_RETURN_IF_ERROR(Annotate(tasks.status(), "job ", Quote(name)));
    if (!cluster.jobs.emplace(name, *std::move(tasks)).second) {
      return InvalidArgument("the job ", Quote(name), " is given twice");
    }
  }
  MUSTER_RETURN_IF_ERROR(cluster.Check());
  return cluster;
}

absl::Status ClusterSpec::Check() const {
  for (const auto& [job, tasks] : jobs) {
    if (!IsJobName(job)) {
      return InvalidArgument("a job's name is a letter and then letters, digits or '_', not ",
                             Quote(job));
    }
    for (const auto& [number, address] : tasks) {
      if (number < 0 || number > kHighestTask) {
        return InvalidArgument("the job ", Quote(job), " cannot have a task ", number);
      }
      MUSTER_RETURN_IF_ERROR(
          Annotate(muster::internal::Address::Parse(address).status(), "job ", Quote(job)));
    }
  }
  return absl::OkStatus();
}

std::string ClusterSpec::ToString() const {
  std::vector<std::string> texts;
  for (const auto& [job, tasks] : jobs) {
    std::vector<std::string> addresses;
    int64_t expected = 0;
    for (const auto& [number, address] : tasks) {
      addresses.push_back(number == expected ? address : Concat(number, "@", address));
      expected = int64_t{number} + 1;
    }
    texts.push_back(Concat(job, "=", Join(addresses, ",")));
  }
  return Join(texts, ";");
}

}  // namespace muster::cluster

#include "muster/cluster/internal/membership.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "muster/cluster/internal/host.h"

namespace muster::cluster::internal {
namespace {

std::string Canonical(std::string_view text) {
  constexpr std::string_view kScheme = "grpc://";
  if (text.starts_with(kScheme)) text.remove_prefix(kScheme.size());
  absl::StatusOr<Address> address = Address::Parse(text);
  if (!address.ok()) return std::string(text);
  absl::AsciiStrToLower(&address->host);
  if (address->host == "localhost") address->host = "127.0.0.1";
  return address->ToString();
}

std::vector<Member> MembersOf(const ClusterSpec& cluster) {
  std::vector<Member> members;
  for (const auto& [job, tasks] : cluster.jobs) {
    for (const auto& [task, address] : tasks) members.push_back({job, task, address});
  }
  return members;
}

// With the master first.
absl::StatusOr<std::vector<Member>> AllMembers(const WorkerOptions& worker,
                                               const ClusterSpec& brought,
                                               std::string_view target) {
  MUSTER_RETURN_IF_ERROR(brought.Check());
  std::vector<Member> members = MembersOf(brought.jobs.empty() ? worker.cluster : brought);
  if (brought.jobs.empty() && members.empty()) return std::vector<Member>{{.job = "localhost"}};
  const std::string own = Canonical(target);
  const auto others = std::ranges::stable_partition(members, [&](const Member& member) {
    return brought.jobs.empty() ? member.job == worker.job && member.task == worker.task
                                : Canonical(member.address) == own;
  });
  const size_t places = members.size() - others.size();
  if (places == 1) return members;
  return InvalidArgument("the master at ", Quote(target),
                         places == 0 ? " is not included" : " has several places",
                         " in the session's cluster, ", Quote(brought.ToString()));
}

}  // namespace

absl::StatusOr<Hello> ChooseMembers(const WorkerOptions& worker, const SessionOptions& session,
                                    std::string_view target) {
  std::vector<DeviceName> filters;
  for (const std::string& text : session.device_filters) {
    MUSTER_ASSIGN_OR_RETURN(const DeviceName filter, DeviceName::Parse(text));
    filters.push_back({.job = filter.job, .replica = filter.replica, .task = filter.task});
  }
  Hello place{.session = UnguessableName()};
  MUSTER_ASSIGN_OR_RETURN(std::vector<Member> members, AllMembers(worker, session.cluster, target));
  for (Member& member : members) {
    const DeviceName device = DeviceName::Cpu(member.job, member.task, 0);
    if (place.members.empty() || filters.empty() ||
        std::ranges::any_of(filters, [&](const DeviceName& f) { return f.Matches(device); })) {
      place.members.push_back(std::move(member));
    }
  }
  if (place.members.size() > kMaxMembers) {
    return ResourceExhausted("a session may have at most ", kMaxMembers, " tasks");
  }
  place.isolated = !session.share_session_state_in_clusterspec_propagation &&
                   (session.isolate_session_state || !session.cluster.jobs.empty());
  return place;
}

}  // namespace muster::cluster::internal

#include "muster/sites/coordinator/listening_roster.h"

#include <algorithm>
#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/passes/own_runner.h"

namespace muster::internal {
namespace {

static_assert(kMostSites <= kMostSeparateClients);

absl::Status CheckFederation(CoordinatorOptions& options) {
  std::ranges::sort(options.names);
  for (const std::string& name : options.names) MUSTER_RETURN_IF_ERROR(CheckSiteName(name));
  if (const auto twice = std::ranges::adjacent_find(options.names); twice != options.names.end()) {
    return InvalidArgument("the site ", *twice, " is named twice");
  }
  const int named = static_cast<int>(options.names.size());
  if (options.sites == 0) options.sites = named;
  if (named > 0 && named != options.sites) {
    return InvalidArgument("there are ", options.sites, " sites, but ", named, " names");
  }
  if (options.sites < 1 || options.sites > kMostSites) {
    return InvalidArgument("there must be 1 to ", kMostSites, " sites, and not ", options.sites);
  }
  if (options.secure && options.sites < 3) {
    return InvalidArgument("secure aggregation needs at least 3 sites");
  }
  if (options.min_sites && (*options.min_sites < 1 || *options.min_sites > options.sites)) {
    return InvalidArgument("the least number of sites (min-sites) must be from 1 to ",
                           options.sites, ", and not ", *options.min_sites);
  }
  return absl::OkStatus();
}

absl::Status CheckBounds(const CoordinatorOptions& options) {
  if (options.timeout <= absl::ZeroDuration() || options.max_message_bytes <= 0) {
    return InvalidArgument("the timeout and the largest message must be above zero");
  }
  if (std::min(options.patience, options.approval_timeout) < absl::ZeroDuration()) {
    return InvalidArgument("the patience and the approval timeout cannot be negative");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ListeningRoster> ListeningRoster::Start(CoordinatorOptions options) try {
  MUSTER_RETURN_IF_ERROR(CheckFederation(options));
  MUSTER_RETURN_IF_ERROR(CheckBounds(options));
  // Each site may have a dead connection beside its new one, and others may be being turned away.
  ListenOptions listen{.keepalive = kSiteKeepalive,
                       .max_message_bytes = kMostFrameBytes,
                       .max_calls = 4 * size_t{kMostSites}};
  MUSTER_ASSIGN_OR_RETURN(listen.address, Address::Parse(options.address));
  MUSTER_ASSIGN_OR_RETURN(listen.tls, LoadMutualTls(options.tls, listen.address));
  if (!listen.tls) listen.other_users = OtherUsers::kMarked;

  ListeningRoster made;
  made.roster_ = std::make_shared<Roster>(std::move(options), listen.tls);
  const auto serve = [roster = made.roster_](std::shared_ptr<ServerCall> call) {
    roster->Serve(std::move(call));
  };
  const Service service{std::string(kSiteService), {{std::string(kJoinMethod), serve}}};
  MUSTER_ASSIGN_OR_RETURN(made.listener_, Listener::Start(listen, {service}));
  return made;
} catch (...) {
  return StatusFromCurrentException();
}

ListeningRoster::~ListeningRoster() {
  if (roster_) roster_->Close();
}

}  // namespace muster::internal

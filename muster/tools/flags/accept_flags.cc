#include "muster/tools/flags/accept_flags.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "muster/base/status.h"
#include "muster/base/support/log.h"
#include "muster/tools/flags/flag_values.h"

namespace muster::internal {

std::vector<Flag> AcceptFlags::Flags() {
  constexpr Flag::Range kSeconds{0, 1e9};
  return Grouped(
      "Sites",
      {{"--accept", &address_, "Run the clients at sites, which join at this HOST:PORT"},
       {"--sites", &sites_, "How many sites to wait for, or their names with commas between"},
       {"--secure", &secure_, "Learn only the sums over three or more sites"},
       {"--min-sites", &min_sites_, "The fewest with which to go on; by default more than half",
        Flag::Range{1, kMostSites}},
       {"--site-timeout", &timeout_seconds_,
        "Seconds after which a site that has not answered is left out; by default 600", kSeconds},
       {"--site-patience", &patience_seconds_,
        "Seconds after which a site that has lost its connection is left out; by default 10",
        kSeconds},
       {"--approval-timeout", &approval_seconds_,
        "Further seconds for a site that waits for its owner's approval; by default 3600",
        kSeconds},
       {"--max-answer", &max_answer_mebibytes_,
        "The largest answer of a site, in MiB; by default 1024", Flag::Range{1, 1 << 20}}});
}

absl::Status AcceptFlags::Check() const {
  if (address_ && !sites_) return InvalidArgument("--accept needs --sites");
  if (!address_ && (sites_ || secure_ || min_sites_ || timeout_seconds_ || patience_seconds_ ||
                    approval_seconds_ || max_answer_mebibytes_)) {
    return InvalidArgument("the flags for sites need --accept");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Coordinator>> AcceptFlags::Start(
    const LocalOptions& local, const std::optional<TlsOptions>& tls) const {
  MUSTER_RETURN_IF_ERROR(Check());
  CoordinatorOptions options{.address = *address_, .tls = tls, .secure = secure_, .local = local};
  if (!absl::SimpleAtoi(*sites_, &options.sites)) {
    options.sites = 0;
    options.names = SplitList(*sites_);
  }
  if (min_sites_) options.min_sites = static_cast<int>(*min_sites_);
  if (timeout_seconds_) options.timeout = absl::Seconds(*timeout_seconds_);
  if (patience_seconds_) options.patience = absl::Seconds(*patience_seconds_);
  if (approval_seconds_) options.approval_timeout = absl::Seconds(*approval_seconds_);
  if (max_answer_mebibytes_) options.max_message_bytes = *max_answer_mebibytes_ << 20;
  MUSTER_ASSIGN_OR_RETURN(auto coordinator, Coordinator::Start(std::move(options)));
  const int sites = coordinator->options().sites;
  LogInfo("waiting for ", sites, sites == 1 ? " site" : " sites", " at ", coordinator->address());
  return coordinator;
}

void LogParticipation(const Coordinator& coordinator) {
  for (const SiteInfo& site : coordinator.sites()) {
    LogInfo("site ", site.name, " took part in ", site.passes_taken, " of ",
            site.passes_taken + site.passes_missed, " passes");
  }
}

}  // namespace muster::internal

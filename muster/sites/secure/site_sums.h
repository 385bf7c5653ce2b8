// A site's side of the passes that have masked sinks.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/privacy/support/masking/masking_site.h"
#include "muster/rpc/support/tls_support.h"
#include "muster/sites/link/requests.h"
#include "muster/sites/secure/masked_sinks.h"
#include "muster/sites/secure/unmasked_sums.h"

namespace muster::internal {

// Holds the one secure sum that a site is in. The errors of Begin and Continue are fit to send to
// the coordinator. Use it on one thread at a time, which may block.
class SiteSums {
 public:
  // `peers_file` is as in SiteOptions. It is read again for each sum, and here only to find a
  // mistake early, which fails with INVALID_ARGUMENT.
  static absl::StatusOr<SiteSums> Make(std::string name, std::string peers_file,
                                       const std::filesystem::path& state_folder);

  // The answer to a pass that has a masked sink, from the value of each sink. Those that are masked
  // stay here. Any earlier sum is given up. `statistic` is the approval's digest if the pass only
  // hands over the site's own statistics, and otherwise empty.
  absl::StatusOr<Value> Begin(const Pass& pass, const MaskedSinks& masked,
                              std::string_view statistic, std::vector<Value> values,
                              const std::optional<TlsMaterial>& tls);

  // Whether this is one of the four requests that follow such a pass.
  static bool Continues(std::string_view kind);
  absl::StatusOr<Value> Continue(const SiteRequest& request);

  // The names of the sites in the sum, once this site has signed their list. For the audit log.
  std::vector<std::string> sites() const;

 private:
  SiteSums(std::string name, std::string peers_file, const std::filesystem::path& state_folder);

  absl::StatusOr<std::unique_ptr<const Peers>> ReadPeers(
      const std::optional<TlsMaterial>& tls) const;

  std::string name_;
  std::string peers_file_;
  UnmaskedSums record_;
  std::optional<MaskingSite> sum_;
  std::string recorded_as_;  // The sum's subject in the record.
};

}  // namespace muster::internal

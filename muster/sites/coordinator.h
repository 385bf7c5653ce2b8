// The coordinator of a federation: it accepts sites, and runs computations with each as one client.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "muster/executors/factory.h"
#include "muster/service/tls.h"
#include "muster/sites/site_data.h"

namespace muster {

inline constexpr int kMostSites = 128;

struct SiteInfo {
  std::string name;
  std::optional<SiteDescription> data;  // Nothing until it has joined for the first time.
  bool connected = false;

  // What its policy demands.
  bool adds_noise = false;
  bool needs_secure_aggregation = false;

  // How many passes over the clients have its result in them, and how many went on without it.
  int64_t passes_taken = 0;
  int64_t passes_missed = 0;
};

// Who took part in one pass over the clients. Both lists are in the order of the names.
struct Participation {
  struct Absence {
    std::string site;
    std::string reason;
  };

  std::vector<std::string> took_part;
  std::vector<Absence> left_out;
};

struct CoordinatorOptions {
  // HOST:PORT or unix:PATH. Port 0 takes any free one.
  std::string address = "localhost:0";

  // Needed, with all three files, unless the address is loopback. A site's name is then its
  // certificate's. A site is turned away, or dropped within a second, if its certificate has
  // expired or `ca_file` lists it as revoked. Without TLS, only this user's processes may join.
  std::optional<TlsOptions> tls;

  // The federation is the first `sites` that join, or else exactly those that `names` lists. Others
  // are turned away. Give either, or both if they agree.
  int sites = 0;
  std::vector<std::string> names;

  // The fewest sites with which a pass goes on. By default, more than half of those in the pass.
  std::optional<int> min_sites;

  // A site that has not answered a request after this long is left out of the pass. If fewer than
  // `min_sites` have answered by then, the call fails with UNAVAILABLE, and names the others.
  absl::Duration timeout = absl::Minutes(10);

  // How much longer a site has if it says that it waits for its owner's approval.
  absl::Duration approval_timeout = absl::Hours(1);

  // A site that has lost its connection is left out once it has been away for this long, provided
  // that `min_sites` remain. When it comes back, it takes part again.
  absl::Duration patience = absl::Seconds(10);

  // Whether every aggregate is a secure sum, of which the coordinator learns only the total over
  // three or more sites. A computation with any other kind of aggregate then fails. TFF's secure
  // sums are secure without this. See docs/reference/secure-aggregation.md.
  bool secure = false;

  // The largest answer that a site may send. A pass holds one answer of each site at a time.
  int64_t max_message_bytes = int64_t{1} << 30;

  // For the server's work, which stays in this process. `num_clients` plays no part.
  LocalOptions local;

  // Told after each pass that ran, before the pass's results are used. It is called on one thread,
  // and must not throw, nor wait for a computation.
  std::function<void(const Participation&)> on_pass;
};

// It logs each site that joins, leaves or is turned away. All methods are safe on any thread.
class Coordinator {
 public:
  // Listens, and does not wait for sites. Fails with INVALID_ARGUMENT for a bad option or TLS file,
  // and with UNAVAILABLE if it cannot listen.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(CoordinatorOptions options);

  // Tells the sites that the run is over. Calls on its factory's stacks then fail with CANCELLED.
  virtual ~Coordinator() = default;

  // As they were given, but with `sites` set and `names` sorted.
  virtual const CoordinatorOptions& options() const = 0;

  // With the port that it took.
  virtual std::string address() const = 0;

  // Blocks until the whole federation has joined, and gives `sites()`; or gives the token's status.
  // If both `names` and `min_sites` are given, it waits for the rest only for `patience` once that
  // many are there, so a run can resume while a site is away.
  virtual absl::StatusOr<std::vector<SiteInfo>> WaitForSites(const CancelToken& cancel = {}) = 0;

  // In the order of their names, which is the order in which their results are folded.
  virtual std::vector<SiteInfo> sites() const = 0;

  // A value at the clients whose members are the SiteReference of each of `sites()`. Call it
  // after WaitForSites.
  virtual Value data(const std::optional<Type>& member = std::nullopt) const = 0;

  // Stacks whose clients run at the sites, one pass at a time. A client runs at the site whose data
  // its members refer to. If none refers to any, client i runs at site i, and there must be one for
  // each site, as there is when nothing gives their number. A site's refusal, or the failure of its
  // computation, fails the call and names the site. Only tensors come back from a site.
  virtual std::shared_ptr<ExecutorFactory> factory() const = 0;
};

}  // namespace muster

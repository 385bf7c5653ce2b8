// A site: a process that keeps its own data, dials a coordinator, and runs one client of each of
// that coordinator's computations. It opens no port. docs/guides/site-administration.md is the
// guide.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/service/tls.h"
#include "muster/sites/site_data.h"
#include "muster/sites/site_policy.h"

namespace muster {

struct SiteOptions {
  // The coordinator's HOST:PORT, or unix:PATH.
  std::string coordinator;

  // Up to 64 letters, digits, and the signs - _ and . after the first. With TLS it is the
  // certificate's name, and may be left empty.
  std::string name;

  std::shared_ptr<const SiteData> data;

  SitePolicy policy;

  // Where it keeps its approvals, its audit log and what it has spent of a privacy budget. Only one
  // site can use a folder at a time. By default it is `name` in DefaultSitesFolder().
  std::string state_folder;

  // Needed, with all three files, unless the coordinator is on loopback. The files are read again
  // for each connection. A coordinator whose certificate `ca_file` lists as revoked is refused.
  std::optional<TlsOptions> tls;

  // A PEM file with the certificates of the other sites. With TLS, a secure sum needs it, and takes
  // only those sites, and more than half of them. It is read again for each sum.
  std::string peers_file;

  // An HTTP proxy to dial through, as in "http://proxy:3128". It needs TLS. If it is empty, no
  // proxy is used, whatever the environment says.
  std::string proxy;

  // If set, the site stops when a coordinator that it joined says that its run is over. Otherwise
  // it waits for the next.
  bool once = false;

  // The size of a compute pool of the site's own. 0 uses Scheduler::Default().
  int threads = 0;

  // The largest request that it takes.
  int64_t max_message_bytes = int64_t{4} << 30;
};

// Works on a thread of its own. Whenever it has no connection it dials again, and logs the cause of
// each new failure. All methods are safe on any thread.
class Site {
 public:
  // Does not wait for the coordinator. Fails with INVALID_ARGUMENT for a bad option or TLS file.
  static absl::StatusOr<std::unique_ptr<Site>> Start(SiteOptions options);

  // Leaves the coordinator, and blocks until the work in progress has stopped.
  virtual ~Site() = default;

  virtual const std::string& name() const = 0;

  // OK while it is joined, and otherwise why it is not.
  virtual absl::Status state() const = 0;

  // Blocks until the site has stopped, which it does only with `once`; or gives the token's status.
  virtual absl::Status Wait(const CancelToken& cancel = {}) = 0;
};

}  // namespace muster

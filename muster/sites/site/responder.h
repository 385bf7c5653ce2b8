// The one way from a coordinator's request to a site's data.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/rpc/support/tls_support.h"
#include "muster/sites/link/requests.h"
#include "muster/sites/policy/enforcer.h"
#include "muster/sites/secure/site_sums.h"
#include "muster/sites/site.h"

namespace muster::internal {

// The circumstances of a request.
struct RequestContext {
  // Who asks: the name in the coordinator's certificate, or without TLS its address.
  std::string coordinator;

  // The site's certificate, key and authorities on this connection. Nothing without TLS.
  std::optional<TlsMaterial> tls;

  // Cancelled when the coordinator gives up on the request, or the connection is lost.
  CancelToken cancel;

  // Has the coordinator log one line, such as why the answer will take a while. Only the first few
  // of a request are shown.
  std::function<void(std::string_view)> notify;
};

// It lasts across connections. The site calls it on one thread, which may block, for one request at
// a time. Whatever it returns leaves the site, and that includes an error's message.
class Responder {
 public:
  // `options.name` and `options.data` are set.
  static absl::StatusOr<std::unique_ptr<Responder>> Make(const SiteOptions& options);

  // What the site says of its data on joining, once it knows who the coordinator is.
  absl::StatusOr<SiteDescription> Introduce(const RequestContext& context);

  absl::StatusOr<Value> Answer(const SiteRequest& request, const RequestContext& context);

  // Logs something that the coordinator sent and that is no request at all.
  void NoteViolation(const RequestContext& context, const absl::Status& violation);

 private:
  Responder() = default;

  // A pass that has run, and what the policy lets leave of each sink.
  struct ReleasedPass {
    Admission admission;
    std::vector<Value> values;
  };

  // The only place where a pass runs. `masked` is as in PolicyEnforcer::Request.
  absl::StatusOr<ReleasedPass> RunPass(Pass pass, bool secure, std::vector<bool> masked,
                                       const RequestContext& context);

  absl::StatusOr<Value> AnswerPass(const SiteRequest& request, const RequestContext& context);

  // Logs a message of a secure sum that is about to leave, or the refusal in its place.
  absl::StatusOr<Value> Audited(std::string_view what, absl::StatusOr<Value> message,
                                const RequestContext& context);

  std::shared_ptr<const SiteData> data_;
  std::unique_ptr<PolicyEnforcer> policy_;
  std::shared_ptr<PassRunner> runner_;
  std::optional<SiteSums> sums_;
  std::string summed_digest_;  // That of the last pass that began a secure sum.
};

}  // namespace muster::internal

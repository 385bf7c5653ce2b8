// The one place where a site decides what runs and what leaves.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/base/cancellation.h"
#include "muster/sites/site_data.h"
#include "muster/sites/site_policy.h"

namespace muster::internal {

struct Pass;
struct PassResult;

// A pass that the policy has let run.
struct Admission {
  std::string asker;
  std::string digest;
  int64_t rows = 0;  // As the site has counted them.
  bool adds_noise = false;
  std::vector<Value> zeros;  // For each sink, the zero of its sum; the empty tuple if it has none.
  std::vector<bool> masked;  // For each sink, whether the caller must mask its result.
};

// A site calls Admit on each pass that it decodes, runs the pass, and sends only what Release then
// gives. Each decision is on the disk, in the audit log, before the method returns, and a method
// that cannot write it fails. All errors but those of Open are fit to send to the driver.
//
// Safe on any thread. Every method blocks.
class PolicyEnforcer {
 public:
  // Makes the state folder if need be, and keeps other sites out of it for as long as it lives.
  static absl::StatusOr<std::unique_ptr<PolicyEnforcer>> Open(SitePolicy policy,
                                                              const std::string& state_folder,
                                                              std::shared_ptr<const SiteData> data);
  ~PolicyEnforcer();

  const SitePolicy& policy() const;

  struct Request {
    std::string asker;    // The name in the coordinator's certificate, or else its address.
    bool secure = false;  // Whether the driver asks for all sums to be masked.

    // If it is set, and the pass lacks only an approval, Admit calls it once and waits for the
    // owner or for `cancel`. Otherwise such a pass is refused, and the owner can approve it later.
    std::function<void(const std::string& digest)> on_wait;
    CancelToken cancel;
  };

  // Fails with PERMISSION_DENIED and the reason if the policy forbids the pass. It turns off what
  // else a pass can ask of a worker, such as remembering members and measuring them.
  absl::StatusOr<Admission> Admit(const Request& request, Pass& pass);

  // What may leave of the pass's result, or of the error that came in its place.
  absl::StatusOr<PassResult> Release(const Admission& admission, absl::StatusOr<PassResult> result);

  // Logs a request that is no pass, cannot be decoded, or breaks the protocol of secure
  // aggregation, and gives the error for the driver. `digest` may be empty.
  absl::Status Refuse(std::string_view asker, std::string_view digest, std::string_view reason);

  // Logs anything else that is about to leave, such as the site's description or a message of
  // secure aggregation. `what` must hold no data, and `sites` are those of a masked sum.
  absl::Status RecordSending(std::string_view asker, std::string_view digest, std::string_view what,
                             int64_t bytes, const std::vector<std::string>& sites = {});

 private:
  struct State;
  explicit PolicyEnforcer(std::unique_ptr<State> state);
  const std::unique_ptr<State> state_;
};

}  // namespace muster::internal

#include "muster/sites/link/requests.h"

#include <utility>

#include "muster/base/status.h"
#include "muster/executors/support/passes/pass_codec.h"

namespace muster::internal {

SiteRequest MakePassRequest(const Pass& slice) {
  EncodedPass encoded = EncodePass(slice);
  return {std::string(kPassRequest), std::move(encoded.own), std::move(encoded.shared)};
}

absl::StatusOr<Pass> ReadPassRequest(const SiteRequest& request) {
  MUSTER_ASSIGN_OR_RETURN(Pass pass,
                          DecodePass(Value::Tuple({Value::Tuple(request.shared), request.body})));
  if (pass.range.count == 1) return pass;
  return InvalidArgument("a site is one client, but the pass is for ", pass.range.count);
}

}  // namespace muster::internal

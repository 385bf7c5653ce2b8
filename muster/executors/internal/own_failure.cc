#include "muster/executors/internal/own_failure.h"

#include "absl/strings/cord.h"

namespace muster::internal {
namespace {

constexpr absl::string_view kOwnFailure = "type.googleapis.com/muster.v1.OwnFailure";

}  // namespace

absl::Status OwnFailure(absl::Status status) {
  status.SetPayload(kOwnFailure, absl::Cord());
  return status;
}

bool IsOwnFailure(const absl::Status& status) { return status.GetPayload(kOwnFailure).has_value(); }

absl::Status WithoutOwnFailureMark(absl::Status status) {
  status.ErasePayload(kOwnFailure);
  return status;
}

}  // namespace muster::internal

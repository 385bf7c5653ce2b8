#include "muster/executors/support/pool_errors.h"

#include <utility>

#include "absl/strings/cord.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr absl::string_view kHandedBack = "type.googleapis.com/muster.v1.HandedBack";
constexpr absl::string_view kRefusal = "type.googleapis.com/muster.v1.Refusal";
constexpr absl::string_view kOwnFailure = "type.googleapis.com/muster.v1.OwnFailure";

absl::Status Marked(absl::Status status, absl::string_view mark) {
  status.SetPayload(mark, absl::Cord());
  return status;
}

}  // namespace

absl::Status HandedBack() {
  return Marked(absl::UnavailableError("the worker is stopping, and handed the work back"),
                kHandedBack);
}

absl::Status Refusal(std::string_view reason) {
  return Marked(Error(absl::StatusCode::kUnavailable, reason), kRefusal);
}

absl::Status OwnFailure(absl::Status status) { return Marked(std::move(status), kOwnFailure); }

bool IsHandedBack(const absl::Status& status) { return status.GetPayload(kHandedBack).has_value(); }
bool IsRefusal(const absl::Status& status) { return status.GetPayload(kRefusal).has_value(); }
bool IsOwnFailure(const absl::Status& status) { return status.GetPayload(kOwnFailure).has_value(); }

absl::Status WithoutOwnFailureMark(absl::Status status) {
  status.ErasePayload(kOwnFailure);
  return status;
}

}  // namespace muster::internal

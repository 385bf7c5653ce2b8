#include "muster/executors/internal/handed_back.h"

#include "absl/strings/cord.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

constexpr absl::string_view kHandedBack = "type.googleapis.com/muster.v1.HandedBack";
constexpr absl::string_view kRefusal = "type.googleapis.com/muster.v1.Refusal";

}  // namespace

absl::Status HandedBack() {
  absl::Status status = absl::UnavailableError("the worker is stopping, and handed the work back");
  status.SetPayload(kHandedBack, absl::Cord());
  return status;
}

bool IsHandedBack(const absl::Status& status) { return status.GetPayload(kHandedBack).has_value(); }

absl::Status Refusal(std::string_view reason) {
  absl::Status status = Error(absl::StatusCode::kUnavailable, reason);
  status.SetPayload(kRefusal, absl::Cord());
  return status;
}

bool IsRefusal(const absl::Status& status) { return status.GetPayload(kRefusal).has_value(); }

}  // namespace muster::internal

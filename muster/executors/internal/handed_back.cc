#include "muster/executors/internal/handed_back.h"

#include "absl/strings/cord.h"

namespace muster::internal {
namespace {

constexpr absl::string_view kHandedBack = "type.googleapis.com/muster.v1.HandedBack";

}  // namespace

absl::Status HandedBack() {
  absl::Status status = absl::UnavailableError("the worker is stopping, and handed the work back");
  status.SetPayload(kHandedBack, absl::Cord());
  return status;
}

bool IsHandedBack(const absl::Status& status) { return status.GetPayload(kHandedBack).has_value(); }

}  // namespace muster::internal

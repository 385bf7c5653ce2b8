#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

// The UNAVAILABLE with which a worker that is stopping returns work. It says nothing against the
// work, so a pool does not count it as a try.
absl::Status HandedBack();
bool IsHandedBack(const absl::Status& status);

// The UNAVAILABLE with which a coordinator returns work that it has no worker for. It is not a try
// either, but a pool's patience goes on running out.
absl::Status Refusal(std::string_view reason);
bool IsRefusal(const absl::Status& status);

}  // namespace muster::internal

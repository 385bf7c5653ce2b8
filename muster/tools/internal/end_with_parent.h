#pragma once

#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

// Ends this process within 0.1 s of its parent's end, however that comes. If `address` is a Unix
// socket, it first removes that, and then the socket's folder if nothing else is in it. Fails if
// `parent` is not the parent's process id, as when it has ended already.
absl::Status EndWithParent(int parent, std::string_view address);

}  // namespace muster::internal

// Statuses on the wire.
#pragma once

#include "muster/serialization/support/writer.h"

namespace muster::internal {

// A muster.v1.Failure, with the status's payloads as its details. What is read is never OK.
absl::Status ReadFailure(Reader& in);
void WriteFailure(Writer& out, const absl::Status& status);

// NOT_FOUND, marked so that it can be told from a computation's own.
absl::Status SessionLost(std::string_view message);
bool IsSessionLost(const absl::Status& status);

}  // namespace muster::internal

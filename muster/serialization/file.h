// Values and computations in files, which every later version of Muster reads.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster {

// All of these block. A computation is saved as the Value that holds it.

// Replaces the file in one step: after a crash it is the old file or the new one. Fails with
// INVALID_ARGUMENT for a value that holds a resource, or for a name with another format's
// extension, such as ".npz"; and with the system's error otherwise.
absl::Status SaveValue(const std::string& path, const Value& value);

// Fails with DATA_LOSS for a file that is cut short or changed, with UNIMPLEMENTED for one of a
// later version, and with INVALID_ARGUMENT for one that is not Muster's. Each error names the file.
absl::StatusOr<Value> LoadValue(const std::string& path);

// Also reads a bare Computation message, as tff.framework.serialize_computation gives it.
absl::StatusOr<Computation> LoadComputation(const std::string& path);

}  // namespace muster

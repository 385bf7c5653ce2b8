#pragma once

#include <span>

#include "absl/status/status.h"
#include "muster/tools/internal/command.h"

namespace muster::internal {

// Runs FilePlan's checks on the files that these parsed flags name. A flag means the same in every
// command, so file_flags.cc has one list of those that name files. Add each new one to it.
absl::Status CheckFileFlags(std::span<const Flag> flags);

}  // namespace muster::internal

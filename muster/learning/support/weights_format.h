#pragma once

#include <filesystem>

#include "muster/base/support/files/file_plan.h"

namespace muster::internal {

// The format in which SaveWeights writes a file of this name.
FileFormat WeightsFormat(const std::filesystem::path& path);

}  // namespace muster::internal

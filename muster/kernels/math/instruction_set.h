// The one choice of instruction set that Muster's own kernels and oneDNN share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace muster::internal {

// From narrow to wide. kOther is any processor that has none of the rest.
enum class InstructionSet : uint8_t { kOther, kSse41, kAvx, kAvx2, kAvx512 };

// As MUSTER_MAX_ISA spells them, in either letter case.
std::string_view NameOf(InstructionSet set);
std::optional<InstructionSet> FindInstructionSet(std::string_view name);

// Passes MUSTER_MAX_ISA on to oneDNN, once. Later calls give the same status.
absl::Status ApplyMaxIsa();

// The widest that the processor has and MUSTER_MAX_ISA allows. Call it before any use of oneDNN,
// which fixes its own choice at the first.
InstructionSet UsableInstructionSet();

}  // namespace muster::internal

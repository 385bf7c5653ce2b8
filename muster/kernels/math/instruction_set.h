// The one choice of instruction set that all kernels share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace muster::internal {

// From narrow to wide. kOther is any processor that has none of the rest.
enum class InstructionSet : uint8_t { kOther, kSse41, kAvx, kAvx2, kAvx512 };

// As MUSTER_MAX_ISA spells them, in either letter case.
std::string_view NameOf(InstructionSet set);
std::optional<InstructionSet> FindInstructionSet(std::string_view name);

// The widest that MUSTER_MAX_ISA allows. Fails with INVALID_ARGUMENT for a name that is not known.
absl::StatusOr<InstructionSet> ReadMaxIsa();

// The widest that the processor has and MUSTER_MAX_ISA allows. The first call fixes it.
InstructionSet UsableInstructionSet();

}  // namespace muster::internal

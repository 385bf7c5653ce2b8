#include "muster/kernels/math/instruction_set.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "absl/strings/match.h"
#include "hwy/targets.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

struct Known {
  InstructionSet set;
  std::string_view name;
};

// The widest is first. Later extensions of these add nothing that a float32 product uses.
constexpr std::array<Known, 4> kKnown = {{
    {InstructionSet::kAvx512, "AVX512"},
    {InstructionSet::kAvx2, "AVX2"},
    {InstructionSet::kAvx, "AVX"},
    {InstructionSet::kSse41, "SSE41"},
}};

const Known* Find(std::string_view name) {
  for (const Known& known : kKnown) {
    if (absl::EqualsIgnoreCase(ToAbsl(known.name), ToAbsl(name))) return &known;
  }
  return nullptr;
}

InstructionSet SetOfProcessor() {
#if defined(__x86_64__)
  // The products are compiled by Highway, whose targets also need FMA and a few other extensions.
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) return InstructionSet::kAvx512;
  if ((hwy::SupportedTargets() & HWY_AVX2) != 0) return InstructionSet::kAvx2;
  if (__builtin_cpu_supports("avx")) return InstructionSet::kAvx;
  if (__builtin_cpu_supports("sse4.1")) return InstructionSet::kSse41;
#endif
  return InstructionSet::kOther;
}

}  // namespace

std::string_view NameOf(InstructionSet set) {
  for (const Known& known : kKnown) {
    if (known.set == set) return known.name;
  }
#if defined(__aarch64__)
  return "ARM64";
#else
  return "BASELINE";
#endif
}

std::optional<InstructionSet> FindInstructionSet(std::string_view name) {
  const Known* const known = Find(name);
  return known != nullptr ? std::optional(known->set) : std::nullopt;
}

absl::StatusOr<InstructionSet> ReadMaxIsa() {
  const char* const name = std::getenv("MUSTER_MAX_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (name == nullptr || *name == '\0') return kKnown.front().set;
  if (const Known* const limit = Find(name)) return limit->set;
  return InvalidArgument("MUSTER_MAX_ISA must be AVX512, AVX2, AVX or SSE41, but is ", Quote(name));
}

InstructionSet UsableInstructionSet() {
  // Factories and the program report a limit that cannot be read.
  static const InstructionSet kSet =
      std::min(SetOfProcessor(), ReadMaxIsa().value_or(kKnown.front().set));
  return kSet;
}

}  // namespace muster::internal

#include "muster/kernels/math/instruction_set.h"

#include <dnnl.h>

#include <array>
#include <cstdlib>

#include "absl/strings/match.h"
#include "muster/base/status.h"

namespace muster::internal {
namespace {

struct Known {
  InstructionSet set;
  std::string_view name;
  dnnl_cpu_isa_t in_onednn;
};

// The widest is first. Later extensions of these add nothing that a float32 product uses.
constexpr std::array<Known, 4> kKnown = {{
    {InstructionSet::kAvx512, "AVX512", dnnl_cpu_isa_avx512_core},
    {InstructionSet::kAvx2, "AVX2", dnnl_cpu_isa_avx2},
    {InstructionSet::kAvx, "AVX", dnnl_cpu_isa_avx},
    {InstructionSet::kSse41, "SSE41", dnnl_cpu_isa_sse41},
}};

const Known* Find(std::string_view name) {
  for (const Known& known : kKnown) {
    if (absl::EqualsIgnoreCase(ToAbsl(known.name), ToAbsl(name))) return &known;
  }
  return nullptr;
}

InstructionSet SetOfOneDnn() {
  for (const Known& known : kKnown) {
    // Each of oneDNN's instruction sets has the bits of those that it includes.
    if ((dnnl_get_effective_cpu_isa() & known.in_onednn) == known.in_onednn) return known.set;
  }
  return InstructionSet::kOther;
}

absl::Status LimitOneDnn() {
  const char* const name = std::getenv("MUSTER_MAX_ISA");  // NOLINT(concurrency-mt-unsafe)
  if (name == nullptr || *name == '\0') return absl::OkStatus();
  const Known* const limit = Find(name);
  if (limit == nullptr) {
    return InvalidArgument("MUSTER_MAX_ISA must be AVX512, AVX2, AVX or SSE41, but is ",
                           Quote(name));
  }
  // The call also fails where the limit holds anyway, so it is judged by its effect.
  dnnl_set_max_cpu_isa(limit->in_onednn);
  if (SetOfOneDnn() <= limit->set) return absl::OkStatus();
  return FailedPrecondition(
      "MUSTER_MAX_ISA cannot be applied, because the program used oneDNN before Muster did; set "
      "ONEDNN_MAX_CPU_ISA too");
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

absl::Status ApplyMaxIsa() {
  static const auto* const outcome = new absl::Status(LimitOneDnn());
  return *outcome;
}

InstructionSet UsableInstructionSet() {
  static const InstructionSet kSet = [] {
    ApplyMaxIsa().IgnoreError();  // Factories and the program report it.
    return SetOfOneDnn();
  }();
  return kSet;
}

}  // namespace muster::internal

// Compiling a loop for several vector widths, and choosing among them at run time. Unlike the
// target_clones attribute, this works on templates with every compiler.
#pragma once

#include <cstdint>

// Goes before a loop whose iterations do not depend on each other, though its pointers may be
// equal.
#if defined(__clang__)
#define MUSTER_INDEPENDENT_ITERATIONS
#else
#define MUSTER_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace muster::internal {

enum class VectorWidth : uint8_t { kBaseline, kAvx2, kAvx512 };

// That of UsableInstructionSet().
VectorWidth UsableVectorWidth();

template <auto kFunction>
struct VectorVersions;

template <typename Result, typename... Arguments, Result (*kFunction)(Arguments...)>
struct VectorVersions<kFunction> {
  [[gnu::flatten]] static Result Baseline(Arguments... all) { return kFunction(all...); }
#if defined(__x86_64__)
  [[gnu::flatten, gnu::target("avx2")]] static Result Avx2(Arguments... all) {
    return kFunction(all...);
  }
  [[gnu::flatten, gnu::target("avx512f,avx512bw,avx512dq,avx512vl")]] static Result Avx512(
      Arguments... all) {
    return kFunction(all...);
  }
#endif
};

// The function, with all that it calls, compiled for the usable vector width.
template <auto kFunction>
decltype(kFunction) Widest() {
#if defined(__x86_64__)
  if (UsableVectorWidth() == VectorWidth::kAvx512) return &VectorVersions<kFunction>::Avx512;
  if (UsableVectorWidth() == VectorWidth::kAvx2) return &VectorVersions<kFunction>::Avx2;
#endif
  return &VectorVersions<kFunction>::Baseline;
}

}  // namespace muster::internal

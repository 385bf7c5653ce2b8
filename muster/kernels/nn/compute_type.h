// The few dtypes that neural-network kernels are written for, and the way that all others reach
// them.
#pragma once

#include <complex>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "muster/engine/kernel.h"
#include "muster/kernels/math/vector_width.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {

// Integers are summed as uint64, which wraps as each narrower type does.
inline constexpr Elements<float, double, uint64_t, std::complex<double>> kSumTypes;
inline constexpr Elements<float, double, int64_t, uint64_t> kOrderedTypes;

enum class Arithmetic : uint8_t {
  kFloats,     // Takes floats, and computes in kWideFloats.
  kFractions,  // Takes complex numbers too, and computes those in complex128.
  kOrdered,    // Takes real numbers, and computes in kOrderedTypes.
  kSums,       // Takes any numbers, and computes in kSumTypes.
};

// Fails with INVALID_ARGUMENT for a dtype that the arithmetic does not take.
absl::StatusOr<DType> ComputeType(Arithmetic arithmetic, DType dtype);

// Wraps a kernel that is written for compute types alone. The `inputs` must have one dtype. They
// are cast for the kernel if need be, and its first `outputs` outputs are then cast back.
Kernel Widening(Arithmetic arithmetic, std::vector<int> inputs, Kernel kernel, int outputs = 1);

// The indices of all of a node's inputs.
std::vector<int> AllInputs(const NodeInfo& node);

template <typename Loops>
void RunLoops(const Loops& loops) {
  loops();
}

// Runs loops over elements of type T. For float, they are compiled for each vector width.
template <typename T, typename Loops>
void RunVectorized(const Loops& loops) {
  if constexpr (std::is_same_v<T, float>) {
    Widest<&RunLoops<Loops>>()(loops);
  } else {
    loops();
  }
}

}  // namespace muster::internal

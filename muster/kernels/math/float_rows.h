// The functions of float_math.h over arrays, with the widest vectors that the processor has. `out`
// is `x` itself, or does not overlap it.
#pragma once

#include <cstdint>

namespace muster::internal {

void ExpRow(const float* x, float* out, int64_t count);
void LogRow(const float* x, float* out, int64_t count);
void Log1pRow(const float* x, float* out, int64_t count);
void ErfRow(const float* x, float* out, int64_t count);
void TanhRow(const float* x, float* out, int64_t count);
void SigmoidRow(const float* x, float* out, int64_t count);

}  // namespace muster::internal

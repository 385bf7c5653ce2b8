#include "muster/kernels/math/float_rows.h"

#include "muster/kernels/math/float_math.h"
#include "muster/kernels/math/row_loops.h"

namespace muster::internal {
namespace {

template <float (*kFunction)(float)>
void Map(const float* x, float* out, int64_t count) {
  using Function = decltype([](float value) { return kFunction(value); });
  static const UnaryRow kRow = Widest<&UnaryLoop<Function, float>>();
  kRow(x, out, count);
}

}  // namespace

void ExpRow(const float* x, float* out, int64_t count) { Map<ExpFloat>(x, out, count); }
void LogRow(const float* x, float* out, int64_t count) { Map<LogFloat>(x, out, count); }
void Log1pRow(const float* x, float* out, int64_t count) { Map<Log1pFloat>(x, out, count); }
void ErfRow(const float* x, float* out, int64_t count) { Map<ErfFloat>(x, out, count); }
void TanhRow(const float* x, float* out, int64_t count) { Map<TanhFloat>(x, out, count); }
void SigmoidRow(const float* x, float* out, int64_t count) { Map<SigmoidFloat>(x, out, count); }

}  // namespace muster::internal

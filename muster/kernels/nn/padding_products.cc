#include "muster/kernels/nn/padding_products.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "muster/engine/support/run_context.h"

namespace muster::internal {
namespace {

template <typename T>
void MarkSkipped(const RunContext& run, const Convolution& c, std::span<const T> factor,
                 TermPart result_part, Tensor& result) {
  if (std::ranges::all_of(factor, [](T x) { return std::isfinite(x); })) return;
  // For each tap or pixel of the factor and each output channel, how many values are not finite.
  const int64_t stride = result_part == TermPart::kTap ? c.depth : c.group_channels() * c.depth;
  std::vector<int64_t> counts(factor.size() / stride * c.depth);
  std::vector<int64_t> totals(c.depth);
  for (int64_t i = 0; i < std::ssize(factor); ++i) {
    if (std::isfinite(factor[i])) continue;
    ++counts[i / stride * c.depth + i % c.depth];
    ++totals[i % c.depth];
  }
  const int64_t merged = result_part == TermPart::kInput ? c.depth / c.channels : 1;
  std::vector<int64_t> met(result.size() * merged);
  for (int64_t image = 0; image < c.batch; ++image) {
    c.ForEach(image, run.cancel, [&](int64_t output, const Taps& taps) {
      taps.ForEach([&](int64_t input, int64_t tap) {
        const int64_t from = result_part == TermPart::kTap ? output : tap;
        const int64_t to = std::array{input, tap, output}[static_cast<size_t>(result_part)];
        for (int64_t j = 0; j < c.depth; ++j) met[to * c.depth + j] += counts[from * c.depth + j];
      });
    });
  }
  for (int64_t i = 0; i < std::ssize(met); ++i) {
    if (met[i] < totals[i % c.depth]) {
      result.mutable_data<T>()[i / merged] = std::numeric_limits<T>::quiet_NaN();
    }
  }
}

}  // namespace

absl::Status AddPaddingProducts(const RunContext& run, const Convolution& c, const Tensor& factor,
                                TermPart result_part, Tensor& result) {
  return Dispatch(kWideFloats, factor.dtype(), [&]<typename T>() {
    MarkSkipped(run, c, factor.values<T>(), result_part, result);
    return run.cancel.status();
  });
}

}  // namespace muster::internal

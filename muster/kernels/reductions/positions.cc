#include "muster/kernels/reductions/positions.h"

#include <utility>

#include "muster/kernels/support/cast.h"

namespace muster::internal {

absl::StatusOr<Tensor> ReadPositions(const Tensor& x, std::string_view what) {
  if (!IsInteger(x.dtype())) {
    return InvalidArgument(what, " must hold integers, but is ", x.TypeString());
  }
  return Cast(x, DType::kInt64);
}

absl::StatusOr<Tensor> NarrowPositions(Tensor positions, DType dtype) {
  if (dtype == DType::kInt64) return positions;
  if (!IsInteger(dtype)) return InvalidArgument("an index or count cannot have dtype ", dtype);
  const size_t digits = 8 * ElementSize(dtype) - (IsSignedInteger(dtype) ? 1 : 0);
  for (const int64_t position : positions.values<int64_t>()) {
    if (std::bit_width(static_cast<uint64_t>(position)) > digits) {
      return InvalidArgument(position, " does not fit in ", dtype);
    }
  }
  return Cast(std::move(positions), dtype);
}

}  // namespace muster::internal

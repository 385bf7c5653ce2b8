#pragma once

#include <string_view>

#include "muster/kernels/support/arguments.h"

namespace muster::internal {

// How many positions each axis gains or loses at its two ends. None is negative.
struct Margins {
  // From a matrix with a row for each of `rank` axes.
  static absl::StatusOr<Margins> Read(const Tensor& matrix, int64_t rank, std::string_view what);

  Integers before;
  Integers after;
};

// `margins` has an entry for each axis. The new elements are copies of the scalar `value`, or zeros
// if it is null.
absl::StatusOr<Tensor> Pad(const Tensor& input, const Margins& margins, const Tensor* value);

// The reverse.
absl::StatusOr<Tensor> Crop(const Tensor& input, const Margins& margins);

}  // namespace muster::internal

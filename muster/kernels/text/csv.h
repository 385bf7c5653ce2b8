#pragma once

#include <string>

#include "muster/values/tensor.h"

namespace muster::internal {

// Sets an element of `out` from a field. One that is empty or equals `missing` takes the element of
// `fallback`, and fails if that has none.
absl::Status StoreCsvField(std::string field, std::string_view missing, const Tensor& fallback,
                           Tensor& out, int64_t index);

absl::Status ExpectCsvDefault(const Tensor& fallback);

}  // namespace muster::internal

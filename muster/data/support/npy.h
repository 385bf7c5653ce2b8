// NumPy's format for one array.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// What numpy.save wrote, for numbers, bools and strings; text becomes UTF-8. Fails with DATA_LOSS
// if it is cut short or too long, and otherwise with INVALID_ARGUMENT.
absl::StatusOr<Tensor> DecodeNpy(std::string_view file);

// The same from a file. Errors are as those of ReadIdx.
absl::StatusOr<Tensor> ReadNpy(const std::string& path);

// Strings are taken for UTF-8. Fails with INVALID_ARGUMENT for a dtype that NumPy lacks.
absl::StatusOr<std::string> EncodeNpy(const Tensor& tensor);

}  // namespace muster::internal

// IDX files, the format of MNIST and its kin. All functions block, and are safe on any thread.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster {

// The tensor in a file, which may be gzipped whatever its name. Each error names the path:
// NOT_FOUND if it is missing, INVALID_ARGUMENT if it is not IDX, and DATA_LOSS if it is damaged,
// cut short or longer than its header says.
absl::StatusOr<Tensor> ReadIdx(const std::string& path);

// The same with row i of the file stored as row positions[i], at no cost in memory. `positions`
// must hold each of 0, 1, ... once. Fails with INVALID_ARGUMENT if the file has another number of
// rows.
absl::StatusOr<Tensor> ReadIdx(const std::string& path, std::span<const int64_t> positions);

// Writes a tensor of uint8, int8, int16, int32, float32 or float64, uncompressed.
absl::Status WriteIdx(const Tensor& tensor, const std::string& path);

}  // namespace muster

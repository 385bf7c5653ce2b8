// NumPy's format for several arrays: a ZIP archive of .npy files.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/value.h"

namespace muster::internal {

struct NpzEntry {
  std::string name;
  // An array that cannot be read, such as a pickled one, matters only if it is wanted.
  absl::StatusOr<Tensor> array;
};

// In the archive's order. Fails with DATA_LOSS if it is damaged, and with RESOURCE_EXHAUSTED if it
// unpacks to more than `limit` bytes.
absl::StatusOr<std::vector<NpzEntry>> DecodeNpz(std::string_view file, size_t limit);

// Writes the tensors of a nested tuple, each under its path of names or positions, as in
// "weights/0/bias". If that fails, a file that was there is left as it was.
absl::Status WriteNpz(const Value& arrays, const std::string& path);

}  // namespace muster::internal

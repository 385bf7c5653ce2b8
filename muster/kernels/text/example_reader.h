// Reads serialized tf.train.Example messages where they lie, without building them.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// The values that one feature has in each of a series of examples. It borrows the key, and the
// examples that it is given.
struct FeatureColumn {
  static constexpr int64_t kMissing = -1;

  // All values, one example after another.
  absl::StatusOr<Tensor> Values() const;

  // The most values that any example has.
  int64_t Longest() const;

  std::string_view key;
  DType dtype;                  // float32, int64 or str.
  std::vector<int64_t> counts;  // For each example: how many values, or kMissing.
  std::vector<float> floats;
  std::vector<int64_t> integers;
  std::vector<std::string_view> strings;
};

// Appends an example to each column. Fails if it is malformed, or a feature has another dtype.
absl::Status ReadExample(std::string_view example, std::span<FeatureColumn> columns);

// Appends each step of a SequenceExample's lists to its column, as if the step were an example.
// Gives the number of steps in each, or FeatureColumn::kMissing.
absl::StatusOr<std::vector<int64_t>> ReadFeatureLists(std::string_view example,
                                                      std::span<FeatureColumn> columns);

}  // namespace muster::internal

// Picking elements by index. Indices have any integer dtype, and one out of range is an error.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "muster/engine/kernel.h"
#include "muster/values/tensor.h"

namespace muster::internal {

// As GatherV2. ResourceGather is this with `axis` equal to the number of batch axes.
absl::StatusOr<Tensor> Gather(const Tensor& params, const Tensor& indices, int64_t axis = 0,
                              int64_t batch_dims = 0);

// What GatherNd and ScatterNd do with an index that is out of range. If they ignore it, they gather
// zeros for it, or drop its update.
enum class BadIndices : uint8_t { kFail, kIgnore };

// From the node's attribute `bad_indices_policy`.
absl::StatusOr<BadIndices> ReadBadIndicesPolicy(NodeInfo& node);

absl::StatusOr<Tensor> GatherNd(const Tensor& params, const Tensor& indices, BadIndices policy);

// Takes the last axis of `indices` as coordinates along the first axes of `shape`, and gives each
// as one int64: its number in row-major order over those axes. `indices` has at least one axis.
// An index that is ignored gives kIgnoredIndex.
inline constexpr int64_t kIgnoredIndex = -1;
absl::StatusOr<Tensor> FlattenIndices(const Tensor& indices, const Shape& shape,
                                      BadIndices policy = BadIndices::kFail);

}  // namespace muster::internal

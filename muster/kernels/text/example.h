// What the ops that parse Example and SequenceExample messages share.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "muster/engine/kernel.h"
#include "muster/kernels/text/example_reader.h"

namespace muster::internal {

using Keys = std::span<const std::string>;

// The features to read. Their columns come in this order: sparse, dense, ragged.
struct ExampleSchema {
  // From attributes whose names start with `prefix`, but for the one that lists the dense dtypes.
  static absl::StatusOr<ExampleSchema> Read(NodeInfo& node, std::string_view prefix = "",
                                            std::string_view dense_attr = "Tdense");

  absl::StatusOr<std::vector<FeatureColumn>> Columns(Keys sparse, Keys dense, Keys ragged) const;

  // Parses input 0 and sets the first outputs, in ParseExampleV2's order. The dense features'
  // defaults are the last inputs.
  absl::Status Parse(KernelContext& context, Keys sparse, Keys dense, Keys ragged) const;

  int num_outputs() const { return 3 * num_sparse() + num_dense() + 2 * num_ragged(); }
  int num_sparse() const { return static_cast<int>(sparse_dtypes.size()); }
  int num_dense() const { return static_cast<int>(dense_dtypes.size()); }
  int num_ragged() const { return static_cast<int>(ragged_dtypes.size()); }

  std::vector<DType> sparse_dtypes;
  std::vector<DType> dense_dtypes;
  std::vector<PartialShape> dense_shapes;  // The first size is unknown for a padded feature.
  std::vector<DType> ragged_dtypes;
  std::vector<DType> split_dtypes;
};

}  // namespace muster::internal

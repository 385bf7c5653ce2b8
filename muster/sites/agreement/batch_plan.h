// Which of the sites' columns make each tensor of a batch.
#pragma once

#include <vector>

#include "muster/learning/support/batch_layout.h"
#include "muster/sites/agreement/columns.h"

namespace muster::internal {

struct TensorPlan {
  BatchColumn wanted;
  std::vector<const SharedColumn*> columns;  // At least one.
  bool is_label = false;
};

// The columns that TableOptions::label_column lists, with commas between.
absl::StatusOr<std::vector<const SharedColumn*>> GivenLabels(const SharedColumns& shared,
                                                             const TableOptions& options);

// docs/guides/sites.md has the rules. The result borrows the columns.
absl::StatusOr<std::vector<TensorPlan>> PlanBatch(const Type& batch, const SharedColumns& shared,
                                                  const TableOptions& options);

// The batch that a PyTorch user would expect of these columns, with unknown sizes where they follow
// from the encoding: arrays as they are, or else features and labels.
absl::StatusOr<Type> UsualBatch(const SharedColumns& shared, const TableOptions& options);

}  // namespace muster::internal

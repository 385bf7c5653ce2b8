// How every site is to turn its columns into a model's batch.
#pragma once

#include <span>
#include <vector>

#include "muster/sites/agreement/batch_plan.h"
#include "muster/sites/agreement/summary.h"
#include "muster/sites/site_training.h"

namespace muster::internal {

struct AgreedEncoding {
  std::vector<ColumnRequest> columns;
  std::vector<Type> tensors;  // Of the batch, depth first, with all sizes but the first.
  // As in PopulationData.
  int32_t classes = 0;
  Value encoding;
  Value record;  // Of the summary.
};

// Asks the sites for what the plans need, which may be nothing. `earlier` is as for Summarize.
absl::StatusOr<AgreedEncoding> AgreeOnEncoding(SitePoll& poll, std::span<const TensorPlan> plans,
                                               const BatchOptions& options, const Value& earlier);

}  // namespace muster::internal

#pragma once

#include <memory>

#include "muster/kernels/state/table.h"

namespace muster::internal {

struct DenseTableOptions {
  Tensor empty_key;  // A scalar or a vector, as each key is. No entry may have it, nor the next.
  Tensor deleted_key;
  int64_t buckets;  // At first.
  float most_load;  // The share of the buckets that may be taken.
};

// A mutable table with open addressing. It exports and imports all its buckets, the free ones too.
absl::StatusOr<std::shared_ptr<LookupTable>> MakeDenseTable(TableType type,
                                                            DenseTableOptions options);

}  // namespace muster::internal

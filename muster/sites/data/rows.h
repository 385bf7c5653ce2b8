// A site's rows, encoded as a request says.
#pragma once

#include <cstdint>

#include "muster/sites/data/request.h"
#include "muster/sites/data/site_table.h"

namespace muster::internal {

// For all the rows as they are, as ColumnsAtSites describes.
DataRequest RequestForType(const Type& type, std::span<const std::string> columns);

// Fails unless the request can give a value of this type: tensors with a row for each example, in
// any tuple, or a sequence of such batches. It looks at no row.
absl::Status CheckRowsFit(const SiteTable& table, const DataRequest& request, const Type& type);

struct EncodedRows {
  Value value;
  int64_t rows = 0;
};

// The request must have passed CheckRowsFit. Fails as SiteData::CountRows describes.
absl::StatusOr<EncodedRows> EncodeRows(const SiteTables& tables, const DataRequest& request,
                                       const Type& type, int64_t least_rows);

}  // namespace muster::internal

// Whether a table's columns can serve as features and as labels.
#pragma once

#include <string_view>

#include "absl/status/status.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {

// Whether it is a name such as "id", "patient_id" or "PassengerId". "paid" is not.
bool IsIdentifierName(std::string_view name);

// Leaves out the features that are surely identifiers, or hold one text throughout, with a note.
// Fails for one that could be an identifier or not, and for texts that are no categories.
absl::Status ScreenFeatures(DataTable& table);

// Fails for labels that look like measurements, dates, identifiers or slips.
absl::Status CheckLabelsAreClasses(DataTable& table);

}  // namespace muster::internal

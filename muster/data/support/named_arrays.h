// The arrays of an .npz file as they are, for a model that says which it takes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/data/support/npz.h"
#include "muster/data/support/table.h"

namespace muster::internal {

struct PickedArrays {
  // One for each of the model's columns, with any test rows last. Texts are columns of names.
  std::vector<DataColumn> columns;
  // Which of them holds the labels, as far as the names and the shapes tell.
  size_t label = 0;
  std::optional<DataColumn> client;
  int64_t test_rows = 0;
  std::vector<std::string> notes;
};

// Finds an array for each of `wanted`: by its name, or by position if the names are empty. Fails
// with NOT_FOUND if the file's arrays are other ones, and with INVALID_ARGUMENT if they are faulty.
absl::StatusOr<PickedArrays> PickArrays(const std::vector<NpzEntry>& entries,
                                        std::span<const std::string> wanted,
                                        const TableOptions& options);

// Whether a column of this name usually holds labels.
bool NamesLabels(const std::string& name);

}  // namespace muster::internal

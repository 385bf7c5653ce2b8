// What the readers of an .npz file's arrays share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "muster/data/support/npz.h"
#include "muster/data/tables/columns.h"

namespace muster::internal {

// One column's training rows, and its test rows if the file has them apart.
struct Arrays {
  // The values in a row; 0 if there are no rows, or they cannot be read.
  int64_t width() const {
    const absl::StatusOr<Tensor>& array = train->array;
    return array.ok() && array->rank() > 0 && array->size() > 0 ? array->size() / array->dim(0) : 0;
  }

  std::string name;
  const NpzEntry* train;
  const NpzEntry* test = nullptr;
};

// Joins arrays such as x_train and x_test under one name. The result borrows the entries.
std::vector<Arrays> PairUp(const std::vector<NpzEntry>& entries, std::string_view client_name);

// The options, with names such as "y_train" cut to "y".
TableOptions ForPairs(TableOptions options, const std::vector<Arrays>& pairs);

// The entry's array, if it has rows of real numbers or of text.
absl::StatusOr<Tensor> Checked(const NpzEntry& entry, std::optional<int64_t> rows);

// Fails unless the test rows have the form of the training rows.
absl::Status CheckAlike(const Arrays& pair, const Tensor& train, const Tensor& test);

// Whether an array beside the features is plainly none of them.
bool NamesRowsOrClients(std::string_view name);

// Each row is one value, or one-hot.
absl::Status AddNames(const Tensor& array, const std::string& name, CategoryBuilder& names);

// The test rows go after the training rows.
absl::StatusOr<Tensor> Stack(const Tensor& train, const Tensor& test);

}  // namespace muster::internal

// The data of a run in its most general form: any number of columns, with a row for each example.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/population.h"

namespace muster::internal {

// The columns are either inputs and labels, named x and y as in Examples; or they have no names,
// and are an .npz file's arrays in the order of a model's batch.
struct ClientColumns {
  static ClientColumns Of(PopulationData data);

  bool are_arrays() const { return !test.names().any(); }
  int64_t test_rows() const { return test[0].tensor().dim(0); }
  int64_t num_clients() const { return std::ssize(starts) - 1; }
  Value Client(int64_t client) const;

  Value train;                  // Sorted by client. The empty tuple if the workers hold it.
  std::vector<int64_t> starts;  // As in ClientExamples.
  Value test;
  int32_t classes = 0;
  // As in PopulationData. Each of the arrays counts as one feature, whose scale is 255 for pixels.
  Value encoding;
  // Whether it was read for a model that states its batch type, and so has that model's scaling.
  bool is_for_model = false;
};

// Some rows of each column.
Value RowsOf(const Value& columns, int64_t first, int64_t count);

// Reads the data for a model whose batches have this type. Numbers stay as they are in the file,
// unless the population asks to standardise them. Without a type, it is ReadPopulation.
absl::StatusOr<ClientColumns> ReadColumns(const Population& population, const Type* batch);

}  // namespace muster::internal

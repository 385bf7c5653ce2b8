// Fits the data's columns to the batch type that a model states.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/learning/model.h"
#include "muster/learning/training/client_columns.h"

namespace muster::internal {

// One tensor of a batch.
struct BatchColumn {
  std::string name;  // Its key in a dict, or empty.
  DType dtype;
  Shape row;  // Without the first axis. An unknown size is negative.
};

struct BatchLayout {
  // The type must be one that Model::Check accepts.
  explicit BatchLayout(const Type& batch);

  std::vector<std::string> Names() const;

  // Fails unless the batch is inputs and labels, or inputs alone. The two accessors are for such a
  // batch, and the second gives null if it has no labels.
  absl::Status CheckTakesExamples() const;
  const BatchColumn& inputs() const { return columns[labels_first ? 1 : 0]; }
  const BatchColumn* labels() const {
    return columns.size() == 2 ? &columns[labels_first ? 0 : 1] : nullptr;
  }

  Type type;
  std::vector<BatchColumn> columns;  // Depth first.
  bool labels_first = false;
};

struct FittedModel {
  Model model;
  Value encoding;  // What makes the model's own inputs from the user's file.
};

// The same model, taking batches of the columns as they are stored. It converts each batch in its
// step, so pixels stay bytes in memory and in the workers' folders, whichever model trains on them.
//
// If the data was standardised for a built-in model, and `standardize` is false, it undoes that.
// Fails with INVALID_ARGUMENT, naming the column, if a shape or a value does not fit.
absl::StatusOr<FittedModel> FitModel(Model model, const ClientColumns& data, bool standardize);

}  // namespace muster::internal

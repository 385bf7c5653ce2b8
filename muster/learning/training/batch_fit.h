// Fits the data's columns to the batch type that a model states.
#pragma once

#include "absl/status/statusor.h"
#include "muster/learning/model.h"
#include "muster/learning/training/client_columns.h"

namespace muster::internal {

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

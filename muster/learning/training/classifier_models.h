// From a classifier and the data to a model.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "muster/learning/classifier.h"
#include "muster/learning/training/client_columns.h"

namespace muster::internal {

// ClassifierModel, or if the labels are numbers the same layers as a regression.
absl::StatusOr<Model> ModelForData(const Classifier& classifier, const ClientColumns& data,
                                   uint64_t seed, const Context& context);

}  // namespace muster::internal

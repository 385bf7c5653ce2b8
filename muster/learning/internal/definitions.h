// The parts of models that are written with the builder, which need no weights to exist yet.
#pragma once

#include "absl/status/statusor.h"
#include "muster/learning/classifier.h"
#include "muster/learning/model.h"

namespace muster::internal {

// Model::step, for weights of this type.
absl::StatusOr<Computation> BuildStep(const ModelDefinition& definition, const Type& weights);

// Without its weights. Fails with INVALID_ARGUMENT for data that cannot be classified.
absl::StatusOr<ModelDefinition> DefineClassifier(const Classifier& classifier,
                                                 const ClassifierData& data);

Expr FirstWeights(const Classifier& classifier, const ClassifierData& data);

// An image gets an axis of one channel, if it has none.
Shape WithChannels(Shape input);

Expr Logits(const Classifier& classifier, const Expr& weights, const Expr& batch);

// Whether each example of a batch is classified rightly.
Expr IsCorrect(const Classifier& classifier, const Expr& weights, const Expr& batch);

}  // namespace muster::internal

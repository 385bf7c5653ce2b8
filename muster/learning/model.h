// What federated training needs to know of a model. The builder, a file and PyTorch each give one.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"
#include "muster/executors/context.h"
#include "muster/values/computation.h"
#include "muster/values/value.h"

namespace muster {

// Each of the three is a tuple of tensors, and may be empty. It is usually flat, and named as
// PyTorch's state_dict is. Tuples may also nest: a tensor's name is then its path, as in
// "0.kernel". No two tensors have one name.
struct ModelTensors {
  Value weights;  // Trained. Of any floating dtypes.
  // Changed by the steps themselves, as a batch normalisation's statistics are. After a round, a
  // floating one is the clients' mean. An integer or bool one is the greatest of the clients'
  // values, so a count of batches advances by the steps of the busiest client. On sites it
  // is their mean, rounded.
  Value buffers;
  // Never changed: frozen and unused weights, and constants. All clients share one copy, which
  // reaches each worker once. They are in no checkpoint and in no round's hash.
  Value frozen;
};

// Below, W, U and F are the types of the weights, the buffers and the frozen tensors, and B is
// `batch`. Parameters and results are matched by position, so their outermost names do not matter.
struct Model {
  // Fails with INVALID_ARGUMENT, naming the part, unless all is as described here.
  absl::Status Check() const;

  // A checkpoint made under another name is refused.
  std::string name;

  ModelTensors tensors;  // With the values that training starts from.

  // A tensor, or any nesting of tuples of tensors. The first axis of each counts the rows, and its
  // size is unknown. Other sizes may be unknown too.
  Type batch;

  // (<W,U,F,B> -> <loss,W,U>): the mean loss of a batch as a floating scalar, its gradient, and the
  // next buffers. Build must have made it from tensors alone, with no variable or queue, so that it
  // is one graph. Its random draws differ from client to client and from step to step.
  //
  // It may give a fourth result, with a bool for each weight: whether the loss depends on it in
  // this step. If not, the optimiser leaves the weight and its own state for it alone, as PyTorch's
  // does where `grad` is None.
  Computation step;

  // (<W,U,F,B> -> <loss,<NAME=metric,...>>), also one graph. Each result is a real scalar, and a
  // mean over the batch. Its B may differ from `batch`, and is what test data must fit. Without it,
  // the model cannot be tested.
  std::optional<Computation> evaluate;

  // (<W,U,F> -> D) and (D -> <W,U,F>), where D is a flat tuple with the names and layouts of
  // PyTorch's state_dict. Without them, D has the model's own tensors under their names.
  std::optional<Computation> to_state_dict;
  std::optional<Computation> from_state_dict;
};

// The names of the tensors in a nested tuple, depth first. A tensor on its own is named "".
std::vector<std::string> TensorNames(const Value& tensors);

// The tensors as a state_dict: a flat tuple with names.
absl::StatusOr<Value> ToStateDict(const Model& model, const ModelTensors& tensors,
                                  const Context& context = DefaultContext());

// The inverse. The entries may come in any order. Fails with INVALID_ARGUMENT, naming the entry, if
// one is missing, is not the model's, or has another shape. Floating entries are converted to the
// model's dtypes.
absl::StatusOr<ModelTensors> FromStateDict(const Model& model, const Value& state_dict,
                                           const Context& context = DefaultContext());

// A model without buffers, written with the builder. Its functions are called inside Build.
struct ModelDefinition {
  std::string name;
  Value weights;
  Type batch;
  // The mean loss of a batch. The builder differentiates it.
  std::function<Expr(const Expr& weights, const Expr& batch)> loss;
  // May be null. A tuple of named scalars, each a mean over the batch.
  std::function<Expr(const Expr& weights, const Expr& batch)> metrics;
  // For testing, if it differs from `loss`, as it does with dropout.
  std::function<Expr(const Expr& weights, const Expr& batch)> test_loss;
};

// Fails as Build and Model::Check do.
absl::StatusOr<Model> BuildModel(const ModelDefinition& definition);

}  // namespace muster

// What a model's batch type says of the data that it takes.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "muster/data/image_options.h"
#include "muster/values/value.h"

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

// The wanted shape of a row with all its sizes, if a stored row can take it: by adding or dropping
// axes of size 1, by being flattened, or by being given axes if it is flat.
std::optional<Shape> FitRowShape(const Shape& stored, const Shape& wanted);

// Whether a stored row's last axis must move to the front first. `is_picture` says that the row is
// known to be [height,width,channel]. An array's may be in either order, so it is moved only if it
// does not fit as it is.
bool MustMoveChannels(const Shape& stored, const Shape& wanted, bool is_picture);

// What a row of the model's input says of the images, where the user has not.
ImageOptions ImagesFor(const Shape& row, ImageOptions options);

// Whether a cast to an integer or a bool keeps the number.
bool CanHold(DType dtype, double number);

// The tensors, depth first, in the tuples of the type.
Value ColumnsInStructure(const Type& batch, std::span<const Tensor> columns);

}  // namespace muster::internal

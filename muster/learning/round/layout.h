// Which of a model's tensors the clients share, and which each keeps to itself.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "muster/builder/expr.h"

namespace muster::internal {

// Some of the tensors in a model's weights, or in its buffers.
class Subset {
 public:
  Subset() = default;
  // `chosen` has an entry for each leaf of `whole`.
  Subset(Type whole, std::vector<bool> chosen);

  // A flat tuple with their names, in the model's dtypes.
  const Type& type() const { return type_; }
  bool empty() const { return type_.elements().empty(); }

  // Takes them out of anything that has a leaf for each of the whole's.
  Expr Of(const Expr& whole) const;

  // The whole with these in their places, converted to the dtypes that it has there.
  Expr Into(const Expr& whole, const Expr& subset) const;

 private:
  std::vector<bool> chosen_;
  Type type_;
};

struct Layout {
  // `local` is TrainerOptions::local. Fails with INVALID_ARGUMENT for an entry that matches
  // nothing.
  static absl::StatusOr<Layout> Create(const Type& weights, const Type& buffers,
                                       std::span<const std::string> local);

  Expr Widened(const Expr& tensors) const;
  bool has_local_layers() const { return !local_weights.empty() || !local_buffers.empty(); }

  Type weights;
  Type buffers;
  // In which optimisers, hooks and sums compute: float32, or float64 if a weight has that.
  DType dtype = DType::kFloat32;

  Subset shared_weights;
  Subset floating_buffers;  // Shared, as are the integer ones.
  Subset integer_buffers;
  Subset local_weights;
  Subset local_buffers;
};

}  // namespace muster::internal

#pragma once

#include <span>
#include <vector>

#include "muster/engine/kernel.h"
#include "muster/engine/support/accelerator.h"
#include "muster/types/type.h"

namespace muster::internal {

// What a node's attributes `output_types` and `output_shapes` promise.
class DeclaredOutputs {
 public:
  explicit DeclaredOutputs(NodeInfo& node)
      : dtypes_(node.Get<std::vector<DType>>("output_types")),
        shapes_(node.Get<std::vector<PartialShape>>("output_shapes", {})) {
    shapes_.resize(dtypes_.size(), PartialShape::UnknownRank());
  }

  const std::vector<DType>& dtypes() const { return dtypes_; }

  // Fails with INVALID_ARGUMENT unless the tensors keep the promise.
  absl::Status Check(std::span<const Tensor> tensors) const {
    if (tensors.size() != dtypes_.size()) {
      return InvalidArgument("expected ", dtypes_.size(), " components, but got ", tensors.size());
    }
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto [dtype, shape] = SpecOf(tensors[i]);
      // A variant's shape is inside its object.
      if (dtype == dtypes_[i] && (dtype == DType::kVariant || shapes_[i].Accepts(shape))) continue;
      return InvalidArgument("expected component ", i, " to be ", dtypes_[i], shapes_[i],
                             ", but got ", Type::Tensor(dtype, shape));
    }
    return absl::OkStatus();
  }

  // Checks the tensors, and makes them the kernel's outputs.
  absl::Status Set(KernelContext& context, std::vector<Tensor> tensors) const {
    MUSTER_RETURN_IF_ERROR(Check(tensors));
    for (int i = 0; i < context.num_outputs(); ++i) context.SetOutput(i, std::move(tensors[i]));
    return absl::OkStatus();
  }

 private:
  std::vector<DType> dtypes_;
  std::vector<PartialShape> shapes_;
};

}  // namespace muster::internal

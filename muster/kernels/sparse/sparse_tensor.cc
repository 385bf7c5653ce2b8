#include "muster/kernels/sparse/sparse_tensor.h"

#include <algorithm>
#include <numeric>

#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {

absl::StatusOr<SparseTensor> SparseTensor::Read(const KernelContext& context, int first, int step) {
  return From(context.input(first), context.input(first + step), context.input(first + 2 * step));
}

absl::StatusOr<SparseTensor> SparseTensor::From(const Tensor& indices, const Tensor& values,
                                                const Tensor& shape) {
  SparseTensor sparse;
  MUSTER_ASSIGN_OR_RETURN(sparse.indices, ToInt64(indices, "indices"));
  sparse.values = values;
  MUSTER_ASSIGN_OR_RETURN(sparse.shape, ReadShape(shape, "the dense shape"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(sparse.values, 1, "values"));
  if (sparse.indices.shape() != Shape{sparse.count(), sparse.shape.rank()}) {
    return InvalidArgument("indices of shape ", sparse.indices.shape(), " do not suit ",
                           sparse.count(), " values and the dense shape ", sparse.shape);
  }
  return sparse;
}

std::vector<int64_t> SparseTensor::RowMajorOrder() const {
  std::vector<int64_t> order(count());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(index(a), index(b));
  });
  return order;
}

absl::Status ExpectIncreasing(const Tensor& positions) {
  const auto* const at = positions.data<int64_t>();
  for (int64_t i = 1; i < positions.size(); ++i) {
    if (at[i] == at[i - 1]) return InvalidArgument("indices[", i, "] is repeated");
    if (at[i] < at[i - 1]) {
      return InvalidArgument("indices[", i, "] is out of order; tf.sparse.reorder sorts them");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> ExpandPositions(std::span<const int64_t> positions, const Shape& shape) {
  MUSTER_ASSIGN_OR_RETURN(Tensor indices,
                          Tensor::Allocate(DType::kInt64, {std::ssize(positions), shape.rank()}));
  auto* index = indices.mutable_data<int64_t>();
  for (int64_t rest : positions) {
    for (int axis = shape.rank() - 1; axis >= 0; --axis) {
      index[axis] = rest % shape[axis];
      rest /= shape[axis];
    }
    index += shape.rank();
  }
  return indices;
}

absl::StatusOr<Tensor> TakeRows(const Tensor& tensor, std::span<const int64_t> rows) {
  return Gather(tensor, Tensor::Vector(rows));
}

absl::StatusOr<Tensor> Append(const Tensor& a, const Tensor& b) {
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(a, b));
  MUSTER_ASSIGN_OR_RETURN(Tensor both, Tensor::Allocate(a.dtype(), {a.size() + b.size()}));
  CopyElements(a, 0, a.size(), both, 0);
  CopyElements(b, 0, b.size(), both, a.size());
  return both;
}

absl::Status SetResults(KernelContext& context,
                        std::initializer_list<absl::StatusOr<Tensor>> results) {
  int output = 0;
  for (const absl::StatusOr<Tensor>& result : results) {
    MUSTER_RETURN_IF_ERROR(result.status());
    context.SetOutput(output++, *result);
  }
  return absl::OkStatus();
}

}  // namespace muster::internal

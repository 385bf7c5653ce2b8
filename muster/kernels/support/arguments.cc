#include "muster/kernels/support/arguments.h"

#include <cassert>
#include <utility>

#include "muster/values/support/dispatch.h"

namespace muster::internal {

absl::Status ExpectDType(const Tensor& tensor, DType dtype, std::string_view what) {
  if (tensor.dtype() == dtype) return absl::OkStatus();
  return InvalidArgument(what, " must have dtype ", dtype, ", but is ", tensor.TypeString());
}

absl::Status ExpectSameDType(const Tensor& a, const Tensor& b) {
  if (a.dtype() == b.dtype()) return absl::OkStatus();
  return InvalidArgument("the dtypes differ: ", a.TypeString(), " and ", b.TypeString());
}

absl::Status ExpectSameShape(const Tensor& a, const Tensor& b) {
  if (a.shape() == b.shape()) return absl::OkStatus();
  return InvalidArgument("the shapes differ: ", a.shape(), " and ", b.shape());
}

absl::Status ExpectRank(const Tensor& tensor, int rank, std::string_view what) {
  if (tensor.rank() == rank) return absl::OkStatus();
  return InvalidArgument(what, " must have rank ", rank, ", but has shape ", tensor.shape());
}

absl::Status ExpectMinRank(const Tensor& tensor, int rank, std::string_view what) {
  if (tensor.rank() >= rank) return absl::OkStatus();
  return InvalidArgument(what, " must have rank ", rank, " or more, but has shape ",
                         tensor.shape());
}

absl::StatusOr<Integers> ReadIntegers(const Tensor& tensor, std::string_view what) {
  if (!IsInteger(tensor.dtype())) {
    return InvalidArgument(what, " must hold integers, but is ", tensor.TypeString());
  }
  return Dispatch(kIndices | kIntegers, tensor.dtype(), [&]<typename T>() {
    return absl::StatusOr<Integers>(absl::in_place, tensor.data<T>(),
                                    tensor.data<T>() + tensor.size());
  });
}

absl::StatusOr<int64_t> ReadInteger(const Tensor& tensor, std::string_view what) {
  if (tensor.size() != 1) {
    return InvalidArgument(what, " must be a scalar, but has shape ", tensor.shape());
  }
  if (tensor.dtype() == DType::kInt32) return tensor.scalar<int32_t>();
  MUSTER_ASSIGN_OR_RETURN(const Integers values, ReadIntegers(tensor, what));
  return values[0];
}

absl::StatusOr<Shape> ReadShape(const Tensor& tensor, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(tensor, 1, what));
  if (tensor.size() > Tensor::kMaxRank) {
    return InvalidArgument(what, " has ", tensor.size(), " axes; the limit is ", Tensor::kMaxRank);
  }
  MUSTER_ASSIGN_OR_RETURN(const Integers sizes, ReadIntegers(tensor, what));
  Shape shape(sizes);
  if (!shape.ElementCount()) return InvalidArgument(what, " is not a valid shape: ", shape);
  return shape;
}

absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return InvalidArgument("axis ", axis, " is out of range for rank ", rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

absl::StatusOr<Tensor> MakeIntegers(DType dtype, Shape shape, std::span<const int64_t> values) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, std::move(shape)));
  assert(out.size() == std::ssize(values));
  MUSTER_RETURN_IF_ERROR(Dispatch(kIndices, dtype, [&]<typename T>() {
    T* next = out.mutable_data<T>();
    for (const int64_t value : values) {
      if (!std::in_range<T>(value)) return InvalidArgument(value, " does not fit in ", dtype);
      *next++ = static_cast<T>(value);
    }
    return absl::OkStatus();
  }));
  return out;
}

absl::Status SetResult(KernelContext& context, absl::StatusOr<Tensor> result) {
  if (!result.ok()) return std::move(result).status();
  context.SetOutput(0, *std::move(result));
  return absl::OkStatus();
}

}  // namespace muster::internal

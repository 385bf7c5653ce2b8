#include "muster/kernels/array/sizes.h"

#include <algorithm>

#include "muster/values/support/dispatch.h"

namespace muster::internal {

absl::StatusOr<int64_t> AddSizes(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    return InvalidArgument("the size ", a, " + ", b, " overflows");
  }
  return sum;
}

absl::StatusOr<int64_t> MultiplySizes(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    return InvalidArgument("the size ", a, " * ", b, " overflows");
  }
  return product;
}

Shape JoinShapes(std::initializer_list<Shape> parts) {
  Shape joined;
  for (const Shape& part : parts) joined.insert(joined.end(), part.begin(), part.end());
  return joined;
}

absl::StatusOr<Shape> InferShape(const Shape& original, const Shape& wanted) {
  Shape shape = wanted;
  if (auto* const unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    // Zeros on both sides cancel, so that [0,6] can become [0,-1,2].
    const bool zeros_cancel = std::ranges::find(wanted, 0) != wanted.end();
    const auto count = [&](Shape sizes) {
      if (zeros_cancel) std::ranges::replace(sizes, 0, 1);
      return sizes.ElementCount();
    };
    *unknown = 1;
    if (const std::optional<int64_t> known = count(shape)) {
      *unknown = count(original).value_or(0) / *known;
    }
  }
  if (shape.ElementCount() != original.ElementCount()) {
    return InvalidArgument("cannot reshape a tensor of shape ", original, " to ", wanted);
  }
  return shape;
}

absl::StatusOr<Tensor> ToInt64(const Tensor& integers, std::string_view what) {
  if (integers.dtype() == DType::kInt64) return integers;
  if (!IsInteger(integers.dtype())) {
    return InvalidArgument(what, " must hold integers, but is ", integers.TypeString());
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor wide, Tensor::Allocate(DType::kInt64, integers.shape()));
  MUSTER_RETURN_IF_ERROR(Dispatch(kIntegers, integers.dtype(), [&]<typename T>() {
    std::copy_n(integers.data<T>(), integers.size(), wide.mutable_data<int64_t>());
  }));
  return wide;
}

absl::Status ExpectIndicesBelow(std::span<const int64_t> indices, int64_t limit) {
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= limit) {
      return InvalidArgument("indices[", i, "] = ", indices[i], " is not in [0, ", limit, ")");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Integers> ReadPerAxis(const Tensor& tensor, int rank, std::string_view what) {
  if (tensor.rank() != 1 || tensor.size() != rank) {
    return InvalidArgument(what, " must have shape [", rank, "], but has shape ", tensor.shape());
  }
  return ReadIntegers(tensor, what);
}

std::string ListToString(std::span<const int64_t> values) {
  constexpr size_t kMostShown = 32;
  return Concat("[", Join(values.first(std::min(values.size(), kMostShown)), ","),
                values.size() > kMostShown ? ",...]" : "]");
}

}  // namespace muster::internal

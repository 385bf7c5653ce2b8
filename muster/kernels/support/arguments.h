// Checks and conversions that most kernels need for their inputs. `what` names the input in the
// INVALID_ARGUMENT error.
#pragma once

#include <cstdint>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "muster/engine/kernel.h"

namespace muster::internal {

using Integers = absl::InlinedVector<int64_t, 8>;

absl::Status ExpectDType(const Tensor& tensor, DType dtype, std::string_view what);
absl::Status ExpectSameDType(const Tensor& a, const Tensor& b);
absl::Status ExpectSameShape(const Tensor& a, const Tensor& b);
absl::Status ExpectRank(const Tensor& tensor, int rank, std::string_view what);
absl::Status ExpectMinRank(const Tensor& tensor, int rank, std::string_view what);

// A scalar of exactly this dtype.
template <TensorElement T>
absl::StatusOr<T> ReadScalar(const Tensor& tensor, std::string_view what) {
  MUSTER_RETURN_IF_ERROR(ExpectDType(tensor, kDTypeOf<T>, what));
  MUSTER_RETURN_IF_ERROR(ExpectRank(tensor, 0, what));
  return tensor.scalar<T>();
}

// All elements of a tensor of any integer dtype and any rank.
absl::StatusOr<Integers> ReadIntegers(const Tensor& tensor, std::string_view what);

// The one element of a tensor of any integer dtype.
absl::StatusOr<int64_t> ReadInteger(const Tensor& tensor, std::string_view what);

// A vector of sizes, none negative, whose product does not overflow.
absl::StatusOr<Shape> ReadShape(const Tensor& tensor, std::string_view what);

// An axis from -rank to rank - 1, as one from 0.
absl::StatusOr<int> NormalizeAxis(int64_t axis, int rank);

// An int32 or int64 tensor of this shape and these values, which must fit.
absl::StatusOr<Tensor> MakeIntegers(DType dtype, Shape shape, std::span<const int64_t> values);

// Sets output 0, or passes on the error.
absl::Status SetResult(KernelContext& context, absl::StatusOr<Tensor> result);

}  // namespace muster::internal

#include "muster/kernels/array/scatter.h"

#include <algorithm>
#include <vector>

#include "muster/kernels/array/array_ops.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/support/elements.h"
#include "muster/values/support/dispatch.h"

namespace muster::internal {
namespace {

template <ScatterMode kMode, typename T>
T Combine(const T& old, const T& update) {
  constexpr bool kIsArithmetic = kMode == ScatterMode::kAdd || kMode == ScatterMode::kSub;
  if constexpr (kIsNarrowFloat<T>) {
    return T(Combine<kMode>(static_cast<float>(old), static_cast<float>(update)));
  } else if constexpr (kIsArithmetic && std::signed_integral<T>) {
    return static_cast<T>(Combine<kMode, std::make_unsigned_t<T>>(old, update));
  } else if constexpr (kMode == ScatterMode::kMul && std::integral<T>) {
    return static_cast<T>(static_cast<uint64_t>(old) * static_cast<uint64_t>(update));
  } else if constexpr (kMode == ScatterMode::kMul) {
    return old * update;
  } else if constexpr (kMode == ScatterMode::kDiv && std::signed_integral<T>) {
    return update == -1 ? Combine<ScatterMode::kSub>(T{0}, old) : static_cast<T>(old / update);
  } else if constexpr (kMode == ScatterMode::kDiv) {
    return static_cast<T>(old / update);
  } else if constexpr (kMode == ScatterMode::kAdd) {
    return static_cast<T>(old + update);
  } else if constexpr (kMode == ScatterMode::kSub) {
    return static_cast<T>(old - update);
  } else {
    return kMode == ScatterMode::kMin ? std::min(old, update) : std::max(old, update);
  }
}

template <ScatterMode kMode, typename Set>
absl::Status CombineRows(Set dtypes, Tensor& target, std::span<const int64_t> rows, int64_t length,
                         const Tensor& updates) {
  return Dispatch(dtypes, target.dtype(), [&]<typename T>() {
    const T* __restrict update = updates.data<T>();
    T* const first = target.mutable_data<T>();
    for (const int64_t row : rows) {
      T* const out = first + row * length;
      for (int64_t i = 0, n = length; i < n; ++i) out[i] = Combine<kMode>(out[i], *update++);
    }
  });
}

absl::Status ExpectDivisors(const Tensor& divisors) {
  if (!IsInteger(divisors.dtype())) return absl::OkStatus();
  return Dispatch(kIntegers, divisors.dtype(), [&]<typename T>() {
    if (std::ranges::count(divisors.values<T>(), T{0}) == 0) return absl::OkStatus();
    return InvalidArgument("integer division by zero");
  });
}

absl::Status ExpectRowsOfUpdates(const Tensor& updates, const Shape& rows, const Shape& row_shape) {
  const Shape expected = JoinShapes({rows, row_shape});
  if (updates.shape() == expected) return absl::OkStatus();
  return InvalidArgument("updates must have shape ", expected, ", but has shape ", updates.shape());
}

// The ops on tensors take a vector of indices as one index, which only suits updates of some ranks.
absl::Status ScatterIntoResult(KernelContext& context, ScatterMode mode, BadIndices policy,
                               Tensor target, const Tensor& indices, const Tensor& updates) {
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(updates, 1, "updates"));
  if (indices.rank() == 1 && updates.rank() + indices.dim(0) != target.rank()) {
    return InvalidArgument("indices of shape ", indices.shape(), " and updates of shape ",
                           updates.shape(), " do not suit the shape ", target.shape());
  }
  MUSTER_RETURN_IF_ERROR(ScatterNd(mode, target, indices, updates, policy));
  return SetResult(context, std::move(target));
}

absl::StatusOr<Kernel> MakeScatterIntoZeros(NodeInfo& node) {
  MUSTER_ASSIGN_OR_RETURN(const BadIndices policy, ReadBadIndicesPolicy(node));
  return [policy](KernelContext& context) {
    const Tensor& updates = context.input(1);
    MUSTER_ASSIGN_OR_RETURN(Shape shape, ReadShape(context.input(2), "shape"));
    MUSTER_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Zeros(updates.dtype(), std::move(shape)));
    return ScatterIntoResult(context, ScatterMode::kAdd, policy, std::move(zeros), context.input(0),
                             updates);
  };
}

KernelFactory TensorScatter(ScatterMode mode) {
  return [mode](NodeInfo& node) -> absl::StatusOr<Kernel> {
    MUSTER_ASSIGN_OR_RETURN(const BadIndices policy, ReadBadIndicesPolicy(node));
    return [mode, policy](KernelContext& context) {
      return ScatterIntoResult(context, mode, policy, context.TakeInput(0), context.input(1),
                               context.input(2));
    };
  };
}

// As ScatterRows, but leaves out the updates whose row is kIgnoredIndex.
absl::Status ScatterRowsInRange(ScatterMode mode, Tensor& target, std::span<const int64_t> rows,
                                const Tensor& updates) {
  if (updates.size() == 0) return ScatterRows(mode, target, rows, updates);
  std::vector<int64_t> positions;
  std::vector<int64_t> kept_rows;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (rows[i] == kIgnoredIndex) continue;
    positions.push_back(i);
    kept_rows.push_back(rows[i]);
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor matrix,
                          updates.Reshaped({std::ssize(rows), updates.size() / std::ssize(rows)}));
  MUSTER_ASSIGN_OR_RETURN(const Tensor kept, Gather(matrix, Tensor::Vector<int64_t>(positions)));
  return ScatterRows(mode, target, kept_rows, kept);
}

// Rows that no index names are zero.
absl::Status DynamicStitch(KernelContext& context) {
  const int count = context.num_inputs() / 2;
  if (count == 0) return InvalidArgument("there is nothing to stitch");
  const Tensor& head = context.input(count);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(head, context.input(0).rank(), "data"));
  const Shape row_shape = head.shape().AxesFrom(context.input(0).rank());
  int64_t num_rows = 0;
  for (int i = 0; i < count; ++i) {
    const Tensor& indices = context.input(i);
    MUSTER_RETURN_IF_ERROR(ExpectDType(indices, DType::kInt32, "indices"));
    MUSTER_RETURN_IF_ERROR(
        ExpectRowsOfUpdates(context.input(count + i), indices.shape(), row_shape));
    for (const int64_t row : indices.values<int32_t>()) num_rows = std::max(num_rows, row + 1);
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(head.dtype(), row_shape.WithLeading(num_rows)));
  for (int i = 0; i < count; ++i) {
    MUSTER_RETURN_IF_ERROR(
        Scatter(ScatterMode::kUpdate, out, context.input(i), context.input(count + i)));
  }
  return SetResult(context, std::move(out));
}

// Row numbers wrap around. Unlike in TensorFlow, only the result is changed, and never the input.
absl::Status UpdateRows(KernelContext& context, ScatterMode mode) {
  Tensor x = context.TakeInput(0);
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(x, 1, "x"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 1, "i"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(2), x.rank(), "v"));
  MUSTER_ASSIGN_OR_RETURN(Integers rows, ReadIntegers(context.input(1), "i"));
  if (x.size() > 0) {
    for (int64_t& row : rows) row = (row % x.dim(0) + x.dim(0)) % x.dim(0);
    MUSTER_RETURN_IF_ERROR(Scatter(mode, x, Tensor::Vector<int64_t>(rows), context.input(2)));
  }
  return SetResult(context, std::move(x));
}

}  // namespace

absl::Status ScatterRows(ScatterMode mode, Tensor& target, std::span<const int64_t> rows,
                         const Tensor& updates) {
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(target, updates));
  if (updates.size() == 0) return absl::OkStatus();
  const int64_t length = updates.size() / std::ssize(rows);
  target.MakeUnique();
  using enum ScatterMode;
  switch (mode) {
    case kAdd:
      return CombineRows<kAdd>(kAllElements, target, rows, length, updates);
    case kSub:
      return CombineRows<kSub>(kNumbers, target, rows, length, updates);
    case kMul:
      return CombineRows<kMul>(kNumbers, target, rows, length, updates);
    case kDiv:
      MUSTER_RETURN_IF_ERROR(ExpectDivisors(updates));
      return CombineRows<kDiv>(kNumbers, target, rows, length, updates);
    case kMin:
      return CombineRows<kMin>(kReals, target, rows, length, updates);
    case kMax:
      return CombineRows<kMax>(kReals, target, rows, length, updates);
    case kUpdate:
      break;
  }
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    CopyElements(updates, i * length, length, target, rows[i] * length);
  }
  return absl::OkStatus();
}

absl::Status Scatter(ScatterMode mode, Tensor& target, const Tensor& indices,
                     const Tensor& updates) {
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(target, 1, "the target"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor rows, ToInt64(indices, "indices"));
  MUSTER_RETURN_IF_ERROR(ExpectIndicesBelow(rows.values<int64_t>(), target.dim(0)));
  const Shape row_shape = target.shape().AxesFrom(1);
  if (updates.rank() == 0) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor repeated,
                            Filled(row_shape.WithLeading(rows.size()), updates));
    return ScatterRows(mode, target, rows.values<int64_t>(), repeated);
  }
  MUSTER_RETURN_IF_ERROR(ExpectRowsOfUpdates(updates, rows.shape(), row_shape));
  return ScatterRows(mode, target, rows.values<int64_t>(), updates);
}

absl::Status ScatterNd(ScatterMode mode, Tensor& target, const Tensor& indices,
                       const Tensor& updates, BadIndices policy) {
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(target, 1, "the target"));
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(indices, 1, "indices"));
  if ((indices.size() == 0) != (updates.size() == 0)) {
    return InvalidArgument("indices of shape ", indices.shape(), " do not suit updates of shape ",
                           updates.shape());
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor matrix,
                          indices.rank() == 1 ? indices.Reshaped({indices.size(), 1}) : indices);
  MUSTER_ASSIGN_OR_RETURN(const Tensor rows, FlattenIndices(matrix, target.shape(), policy));
  MUSTER_RETURN_IF_ERROR(ExpectRowsOfUpdates(
      updates, rows.shape(), target.shape().AxesFrom(static_cast<int>(matrix.shape().back()))));
  if (policy == BadIndices::kIgnore)
    return ScatterRowsInRange(mode, target, rows.values<int64_t>(), updates);
  return ScatterRows(mode, target, rows.values<int64_t>(), updates);
}

void AddScatterOps(OpTable& ops) {
  for (const auto& [name, mode] : {std::pair{"InplaceUpdate", ScatterMode::kUpdate},
                                   {"InplaceAdd", ScatterMode::kAdd},
                                   {"InplaceSub", ScatterMode::kSub}}) {
    ops.Add(name, "x, i, v -> y",
            [mode = mode](KernelContext& context) { return UpdateRows(context, mode); });
  }
  constexpr std::string_view kTensorScatter = "tensor, indices, updates -> output";
  ops.Add("ScatterNd", "indices, updates, shape -> output", MakeScatterIntoZeros,
          {.shape_inputs = {2}, .expands = true});
  ops.Add("TensorScatterUpdate", kTensorScatter, TensorScatter(ScatterMode::kUpdate));
  ops.Add("TensorScatterAdd", kTensorScatter, TensorScatter(ScatterMode::kAdd));
  ops.Add("TensorScatterSub", kTensorScatter, TensorScatter(ScatterMode::kSub));
  ops.Add("TensorScatterMin", kTensorScatter, TensorScatter(ScatterMode::kMin));
  ops.Add("TensorScatterMax", kTensorScatter, TensorScatter(ScatterMode::kMax));
  ops.Add("DynamicStitch", "indices*N, data*N -> merged", DynamicStitch,
          {.shape_from_data = true, .expands = true});
  ops.Add("ParallelDynamicStitch", "indices*N, data*N -> merged", DynamicStitch,
          {.shape_from_data = true, .expands = true});
}

}  // namespace muster::internal

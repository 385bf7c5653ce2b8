// Ops that rank elements, or search among sorted ones.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/math/scalar_ops.h"
#include "muster/kernels/reductions/positions.h"
#include "muster/kernels/reductions/reducer.h"
#include "muster/kernels/reductions/reduction_ops.h"
#include "muster/kernels/support/arguments.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

constexpr auto kOrdered = kWideFloats | Elements<int64_t, uint64_t>();

// The same values in the first dtype of kOrdered that holds them all.
absl::StatusOr<Tensor> ToOrdered(const Tensor& x) {
  DType dtype = x.dtype();
  if (dtype == DType::kFloat16 || dtype == DType::kBFloat16) {
    dtype = DType::kFloat32;
  } else if (dtype == DType::kBool || (IsInteger(dtype) && dtype != DType::kUInt64)) {
    dtype = DType::kInt64;
  }
  return Cast(x, dtype);
}

// The first of equal values wins. NaN never does, unless there is nothing else.
template <bool kLargest, typename T>
void FindExtremes(const T* x, AxisSplit split, int64_t* out) {
  for (int64_t block = 0; block < split.outer; ++block, x += split.length * split.inner) {
    for (int64_t column = 0; column < split.inner; ++column) {
      T best = kLargest ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
      int64_t position = 0;
      for (int64_t i = 0; i < split.length; ++i) {
        const T value = x[i * split.inner + column];
        const bool better = kLargest ? value > best : value < best;
        position = better ? i : position;
        best = better ? value : best;
      }
      *out++ = position;
    }
  }
}

absl::Status ArgExtreme(KernelContext& context, bool largest, DType output_type) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor x, ToOrdered(context.input(0)));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "the axis"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t given, ReadInteger(context.input(1), "the axis"));
  MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(given, x.rank()));
  if (x.dim(axis) == 0) return InvalidArgument("axis ", axis, " is empty in shape ", x.shape());
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kInt64, std::move(shape)));
  MUSTER_RETURN_IF_ERROR(Dispatch(kOrdered, x.dtype(), [&]<typename T>() {
    if (x.size() == 0) return;
    const auto find = largest ? FindExtremes<true, T> : FindExtremes<false, T>;
    find(x.data<T>(), AxisSplit::Around(x.shape(), axis), out.mutable_data<int64_t>());
  }));
  return SetResult(context, NarrowPositions(std::move(out), output_type));
}

// An unsigned number that sorts as the value does, with NaN above all.
template <typename T>
uint64_t SortKey(T value) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return std::numeric_limits<uint64_t>::max();
    const auto bits = std::bit_cast<uint64_t>(value + 0.0);  // The sum turns -0 into 0.
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return std::is_signed_v<T> ? value ^ kSign : value;
  }
}

using Ranked = std::pair<uint64_t, int64_t>;

// Moves the `k` least, which are not all, to the front. Programs can see their order, so they pass
// through a heap just as they do in TensorFlow.
void SelectUnsorted(std::span<Ranked> ranked, int64_t k) {
  std::ranges::make_heap(ranked.first(k + 1));
  std::ranges::pop_heap(ranked.first(k + 1));
  const std::span<Ranked> heap = ranked.first(k);
  for (const Ranked& candidate : ranked.subspan(k + 1)) {
    if (candidate >= heap.front()) continue;
    std::ranges::pop_heap(heap);
    heap.back() = candidate;
    std::ranges::push_heap(heap);
  }
}

// The positions of the `k` largest of each row, with the earliest among equals. If `sorted`, the
// largest comes first.
absl::StatusOr<Tensor> TopPositions(const Tensor& input, int64_t k, bool sorted) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor x, ToOrdered(input));
  Shape shape = x.shape();
  const int64_t length = std::exchange(shape.back(), k);
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kInt64, std::move(shape)));
  std::vector<Ranked> ranked(out.size() > 0 ? length : 0);
  for (int64_t row = 0; row * k < out.size(); ++row) {
    MUSTER_RETURN_IF_ERROR(Dispatch(kOrdered, x.dtype(), [&]<typename T>() {
      for (int64_t i = 0; i < length; ++i) ranked[i] = {~SortKey(x.data<T>()[row * length + i]), i};
    }));
    if (sorted || k == length) {
      std::nth_element(ranked.begin(), ranked.begin() + k, ranked.end());
      std::sort(ranked.begin(), ranked.begin() + k);
    } else {
      SelectUnsorted(ranked, k);
    }
    for (int64_t i = 0; i < k; ++i) out.mutable_data<int64_t>()[row * k + i] = ranked[i].second;
  }
  return out;
}

absl::Status TopK(KernelContext& context, DType index_type, bool sorted) {
  const Tensor& x = context.input(0);
  if (!IsInteger(x.dtype()) && !IsFloating(x.dtype())) return UnsupportedDType(x.dtype());
  MUSTER_RETURN_IF_ERROR(ExpectMinRank(x, 1, "the input"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(1), 0, "k"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t k, ReadInteger(context.input(1), "k"));
  const int64_t length = x.shape().back();
  if (k < 0 || k > length) return InvalidArgument("k is ", k, ", but the shape is ", x.shape());
  MUSTER_ASSIGN_OR_RETURN(Tensor positions, TopPositions(x, k, sorted));
  MUSTER_ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(x.dtype(), positions.shape()));
  for (int64_t i = 0; i < values.size(); ++i) {
    CopyElements(x, i / k * length + positions.data<int64_t>()[i], 1, values, i);
  }
  MUSTER_ASSIGN_OR_RETURN(positions, NarrowPositions(std::move(positions), index_type));
  context.SetOutput(0, std::move(values));
  context.SetOutput(1, std::move(positions));
  return absl::OkStatus();
}

// Ties count in the target's favour. A row with a score that is not finite has no answer.
bool IsInTopK(std::span<const float> scores, int64_t target, int64_t k) {
  if (target < 0 || target >= std::ssize(scores)) return false;
  int64_t higher = 0;
  for (const float score : scores) {
    if (!std::isfinite(score)) return false;
    higher += score > scores[target] ? 1 : 0;
  }
  return higher < k;
}

absl::Status InTopK(KernelContext& context) {
  const Tensor& scores = context.input(0);
  MUSTER_RETURN_IF_ERROR(ExpectDType(scores, DType::kFloat32, "the predictions"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(scores, 2, "the predictions"));
  MUSTER_ASSIGN_OR_RETURN(const Tensor targets, ReadPositions(context.input(1), "the targets"));
  MUSTER_RETURN_IF_ERROR(ExpectRank(context.input(2), 0, "k"));
  MUSTER_ASSIGN_OR_RETURN(const int64_t k, ReadInteger(context.input(2), "k"));
  if (targets.shape() != Shape{scores.dim(0)}) {
    return InvalidArgument("targets of shape ", targets.shape(),
                           " do not fit predictions of shape ", scores.shape());
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kBool, targets.shape()));
  for (int64_t row = 0; row < out.size(); ++row) {
    out.mutable_data<bool>()[row] =
        IsInTopK(scores.values<float>().subspan(row * scores.dim(1), scores.dim(1)),
                 targets.data<int64_t>()[row], k);
  }
  context.SetOutput(0, std::move(out));
  return absl::OkStatus();
}

// A binary search that ends within `sorted` even if it is not sorted, or holds NaN.
template <typename Bound, typename T>
int64_t InsertionPoint(std::span<const Bound> sorted, T value, bool after_equals) {
  int64_t first = 0;
  for (int64_t count = std::ssize(sorted); count > 0;) {
    const int64_t half = count / 2;
    const Bound middle = sorted[first + half];
    if (after_equals ? !(value < middle) : middle < value) {
      first += half + 1;
      count -= half + 1;
    } else {
      count = half;
    }
  }
  return first;
}

absl::Status SearchSorted(KernelContext& context, bool after_equals, DType out_type) {
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(context.input(0), context.input(1)));
  MUSTER_ASSIGN_OR_RETURN(const Tensor sorted, ToOrdered(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const Tensor values, ToOrdered(context.input(1)));
  if (sorted.rank() != 2 || values.rank() != 2 || sorted.dim(0) != values.dim(0)) {
    return InvalidArgument("expected two matrices with as many rows, but the shapes are ",
                           sorted.shape(), " and ", values.shape());
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kInt64, values.shape()));
  MUSTER_RETURN_IF_ERROR(Dispatch(kOrdered, values.dtype(), [&]<typename T>() {
    for (int64_t i = 0; i < out.size(); ++i) {
      const auto row = sorted.values<T>().subspan(i / values.dim(1) * sorted.dim(1), sorted.dim(1));
      out.mutable_data<int64_t>()[i] = InsertionPoint(row, values.data<T>()[i], after_equals);
    }
  }));
  return SetResult(context, NarrowPositions(std::move(out), out_type));
}

absl::StatusOr<Kernel> MakeBucketize(NodeInfo& node) {
  auto boundaries = node.Get<std::vector<float>>("boundaries");
  if (!std::ranges::is_sorted(boundaries)) return InvalidArgument("the boundaries are not sorted");
  return Kernel([boundaries = std::move(boundaries)](KernelContext& context) {
    MUSTER_ASSIGN_OR_RETURN(const Tensor x, ToOrdered(context.input(0)));
    MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(DType::kInt32, x.shape()));
    MUSTER_RETURN_IF_ERROR(Dispatch(kOrdered, x.dtype(), [&]<typename T>() {
      for (int64_t i = 0; i < x.size(); ++i) {
        out.mutable_data<int32_t>()[i] =
            static_cast<int32_t>(InsertionPoint(std::span(boundaries), x.data<T>()[i], true));
      }
    }));
    return SetResult(context, std::move(out));
  });
}

Kernel MakeArgExtreme(NodeInfo& node) {
  return [largest = node.op() == "ArgMax", dtype = node.Get("output_type", DType::kInt64)](
             KernelContext& context) { return ArgExtreme(context, largest, dtype); };
}

Kernel MakeSearchSorted(NodeInfo& node) {
  return [upper = node.op() == "UpperBound", dtype = node.Get("out_type", DType::kInt32)](
             KernelContext& context) { return SearchSorted(context, upper, dtype); };
}

Kernel MakeTopK(NodeInfo& node) {
  return [dtype = node.Get("index_type", DType::kInt32), sorted = node.Get("sorted", true)](
             KernelContext& context) { return TopK(context, dtype, sorted); };
}

}  // namespace

void AddOrderingOps(OpTable& ops) {
  ops.Add("ArgMax", "input, dimension -> output", MakeArgExtreme, {.shape_inputs = {1}});
  ops.Add("ArgMin", "input, dimension -> output", MakeArgExtreme, {.shape_inputs = {1}});
  ops.Add("TopKV2", "input, k -> values, indices", MakeTopK, {.shape_inputs = {1}});
  ops.Add("InTopKV2", "predictions, targets, k -> precision", InTopK);
  ops.Add("LowerBound", "sorted_inputs, values -> output", MakeSearchSorted);
  ops.Add("UpperBound", "sorted_inputs, values -> output", MakeSearchSorted);
  ops.Add("Bucketize", "input -> output", MakeBucketize, {.elementwise = true});
}

}  // namespace muster::internal

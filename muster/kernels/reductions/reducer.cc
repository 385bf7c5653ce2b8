#include "muster/kernels/reductions/reducer.h"

#include <array>
#include <cstring>
#include <limits>
#include <utility>

#include "muster/kernels/math/row_loops.h"
#include "muster/kernels/math/scalar_ops.h"
#include "muster/kernels/support/elements.h"

namespace muster::internal {
namespace {

// Independent running totals: enough to keep the widest vector unit busy.
constexpr int64_t kLanes = 32;
// The most values that are combined into one total one after another.
constexpr int64_t kLongestRun = 128;

template <typename Function, typename T>
T ReduceRun(const T* x, int64_t length) {
  T total = x[0];
  int64_t next = 1;
  if (length >= kLanes) {
    std::array<T, kLanes> lanes;
    std::memcpy(lanes.data(), x, sizeof(lanes));
    for (next = kLanes; next + kLanes <= length; next += kLanes) {
      for (int64_t i = 0; i < kLanes; ++i) lanes[i] = Function()(lanes[i], x[next + i]);
    }
    constexpr int64_t kQuarter = kLanes / 4;
    for (int64_t i = 0; i < kQuarter; ++i) {
      lanes[i] = Function()(Function()(lanes[i], lanes[i + kQuarter]),
                            Function()(lanes[i + 2 * kQuarter], lanes[i + 3 * kQuarter]));
    }
    total = lanes[0];
    for (int64_t i = 1; i < kQuarter; ++i) total = Function()(total, lanes[i]);
  }
  for (; next < length; ++next) total = Function()(total, x[next]);
  return total;
}

template <typename Function, typename T>
void ReduceRows(const void* x, int64_t rows, int64_t length, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    static_cast<T*>(out)[row] =
        ReduceRun<Function>(static_cast<const T*>(x) + row * length, length);
  }
}

// Looks for the one value that decides the answer.
template <bool kDecisive>
void ReduceBools(const void* x, int64_t rows, int64_t length, void* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const bool found =
        std::memchr(static_cast<const bool*>(x) + row * length, kDecisive, length) != nullptr;
    static_cast<bool*>(out)[row] = found == kDecisive;
  }
}

using Reducers = PerDType<Reducer>;

template <typename Function, typename... Ts>
Reducers NumberReducers(std::string_view op_name, Elements<Ts...> /*other_dtypes*/) {
  const BinaryOp& op = *FindBinaryOp(op_name);
  Reducers reducers;
  reducers[DType::kFloat32] = {DType::kFloat32, op.loops[DType::kFloat32].row,
                               Widest<&ReduceRows<Function, float>>()};
  ((reducers[kDTypeOf<Ts>] = {kDTypeOf<Ts>, op.loops[kDTypeOf<Ts>].row, &ReduceRows<Function, Ts>}),
   ...);
  return reducers;
}

template <bool kDecisive>
Reducers BoolReducers(std::string_view op_name) {
  Reducers reducers;
  reducers[DType::kBool] = {DType::kBool, FindBinaryOp(op_name)->loops[DType::kBool].row,
                            &ReduceBools<kDecisive>};
  return reducers;
}

template <typename Function>
struct Rounding {
  template <typename T>
  T operator()(T x, T y) const {
    return T(Function()(static_cast<float>(x), static_cast<float>(y)));
  }
};

template <typename T>
const Reducer* RoundingReducer(Reduction reduction) {
  static constexpr Reducer kSum = {kDTypeOf<T>, &StridedLoop<Rounding<Plus>, T>};
  static constexpr Reducer kProduct = {kDTypeOf<T>, &StridedLoop<Rounding<Times>, T>};
  return reduction == Reduction::kSum ? &kSum : &kProduct;
}

template <typename T>
T Extreme(bool highest, bool finite) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  if constexpr (IsFloating(kDTypeOf<T>)) {
    if (!finite) return T(highest ? kInfinity : -kInfinity);
  }
  if constexpr (kIsNarrowFloat<T>) {
    T bound(highest ? kInfinity : -kInfinity);
    --bound.bits;
    return bound;
  } else {
    return highest ? std::numeric_limits<T>::max() : std::numeric_limits<T>::lowest();
  }
}

absl::StatusOr<Tensor> Identity(Reduction reduction, DType dtype, bool finite) {
  if (reduction != Reduction::kMin && reduction != Reduction::kMax) {
    return Cast(Tensor::Scalar(reduction == Reduction::kProd || reduction == Reduction::kAll),
                dtype);
  }
  return Dispatch(kReals, dtype, [&]<typename T>() -> absl::StatusOr<Tensor> {
    return Tensor::Scalar(Extreme<T>(reduction == Reduction::kMin, finite));
  });
}

// Reduces `length` rows of `width` elements to one row.
class ColumnReduction {
 public:
  ColumnReduction(const Reducer& reducer, int64_t width)
      : reducer_(reducer),
        width_(width),
        row_bytes_(width * ElementSize(reducer.dtype)),
        longest_run_(width == 1 ? kLongestRun * kLanes : kLongestRun) {}

  // The rows of scratch space that Run needs.
  int64_t Depth(int64_t length) const {
    int64_t depth = 0;
    for (; length > longest_run_; length -= length / 2) ++depth;
    return depth;
  }

  void Run(const std::byte* x, int64_t length, std::byte* out, std::byte* scratch) const {
    if (length > longest_run_) {
      const int64_t half = length / 2;
      Run(x, half, out, scratch);
      Run(x + half * row_bytes_, length - half, scratch, scratch + row_bytes_);
      reducer_.Accumulate(scratch, out, width_);
    } else if (width_ == 1) {
      reducer_.reduce_rows(x, 1, length, out);
    } else {
      std::memcpy(out, x, row_bytes_);
      for (int64_t i = 1; i < length; ++i) reducer_.Accumulate(x + i * row_bytes_, out, width_);
    }
  }

  size_t row_bytes() const { return row_bytes_; }

 private:
  const Reducer& reducer_;
  int64_t width_;
  size_t row_bytes_;
  int64_t longest_run_;
};

}  // namespace

absl::StatusOr<const Reducer*> Reducer::Find(Reduction reduction, DType dtype) {
  constexpr auto kOrdered = kFloat64s | kWideIntegers;
  // In the order of Reduction.
  static const std::array kReducers = {NumberReducers<Plus>("AddV2", kOrdered | kComplexes),
                                       NumberReducers<Times>("Mul", kOrdered | kComplexes),
                                       NumberReducers<Smaller>("Minimum", kOrdered),
                                       NumberReducers<Larger>("Maximum", kOrdered),
                                       BoolReducers<false>("LogicalAnd"),
                                       BoolReducers<true>("LogicalOr")};
  const Reducers& reducers = kReducers[static_cast<size_t>(reduction)];
  for (DType wide = dtype; wide != DType::kInvalid; wide = Wider(wide)) {
    if (reducers[wide].combine != nullptr) return &reducers[wide];
  }
  return UnsupportedDType(dtype);
}

absl::StatusOr<const Reducer*> Reducer::FindRunning(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kSum || reduction == Reduction::kProd) {
    if (dtype == DType::kFloat16) return RoundingReducer<Float16>(reduction);
    if (dtype == DType::kBFloat16) return RoundingReducer<BFloat16>(reduction);
  }
  return Find(reduction, dtype);
}

absl::StatusOr<Tensor> Identities(Reduction reduction, DType dtype, Shape shape, bool finite) {
  MUSTER_ASSIGN_OR_RETURN(const Tensor identity, Identity(reduction, dtype, finite));
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(dtype, std::move(shape)));
  RepeatElement(identity, 0, out.size(), out, 0);
  return out;
}

AxisSplit AxisSplit::Around(const Shape& shape, int axis) {
  AxisSplit split{1, shape[axis], 1};
  for (int i = 0; i < axis; ++i) split.outer *= shape[i];
  for (int i = axis + 1; i < shape.rank(); ++i) split.inner *= shape[i];
  return split;
}

absl::StatusOr<Tensor> ReduceMiddle(const Reducer& reducer, const Tensor& x, AxisSplit split,
                                    Shape shape) {
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Allocate(x.dtype(), std::move(shape)));
  const ColumnReduction columns(reducer, split.inner);
  const int64_t depth = columns.Depth(split.length);
  if (split.inner == 1 && depth == 0) {
    reducer.reduce_rows(x.bytes(), split.outer, split.length, out.mutable_bytes());
    return out;
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor scratch, Tensor::Allocate(x.dtype(), {depth, split.inner}));
  for (int64_t i = 0; i < split.outer; ++i) {
    columns.Run(x.bytes() + i * split.length * columns.row_bytes(), split.length,
                out.mutable_bytes() + i * columns.row_bytes(), scratch.mutable_bytes());
  }
  return out;
}

}  // namespace muster::internal

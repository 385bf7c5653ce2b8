// Sums and products of sparse tensors.

#include <algorithm>
#include <complex>
#include <numeric>
#include <vector>

#include "muster/kernels/array/conjugate.h"
#include "muster/kernels/array/gather.h"
#include "muster/kernels/array/scatter.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/math/elementwise.h"
#include "muster/kernels/sparse/sparse_ops.h"
#include "muster/kernels/sparse/sparse_tensor.h"
#include "muster/values/internal/dispatch.h"

namespace muster::internal {
namespace {

// Where the entries of two ordered sparse tensors fall in their union.
struct Union {
  Union(const SparseTensor& a, const SparseTensor& b) {
    for (int64_t i = 0, j = 0; i < a.count() || j < b.count();) {
      const auto before = std::ranges::lexicographical_compare;
      const bool from_a = j == b.count() || (i < a.count() && !before(b.index(j), a.index(i)));
      const bool from_b = i == a.count() || (j < b.count() && !before(a.index(i), b.index(j)));
      if (from_a) a_places.push_back(size());
      if (from_b) b_places.push_back(size());
      in_both.push_back(from_a && from_b);
      i += from_a ? 1 : 0;
      j += from_b ? 1 : 0;
    }
  }

  int64_t size() const { return std::ssize(in_both); }

  std::vector<int64_t> a_places;
  std::vector<int64_t> b_places;
  std::vector<bool> in_both;
};

// The entries to keep: all but the sums whose magnitude is below the threshold.
absl::StatusOr<std::vector<int64_t>> DropSmallSums(const Union& entries, const Tensor& sums,
                                                   const Tensor& threshold) {
  MUSTER_RETURN_IF_ERROR(ExpectRank(threshold, 0, "thresh"));
  double least = 0;
  MUSTER_RETURN_IF_ERROR(
      Dispatch(kWideFloats | kSignedIntegers, threshold.dtype(),
               [&]<typename T>() { least = static_cast<double>(threshold.scalar<T>()); }));
  std::vector<int64_t> kept;
  MUSTER_RETURN_IF_ERROR(
      Dispatch(kWideFloats | kSignedIntegers | kComplexes, sums.dtype(), [&]<typename T>() {
        using Signed = std::conditional_t<std::is_integral_v<T>, double, T>;
        for (int64_t i = 0; i < entries.size(); ++i) {
          const double magnitude = std::abs(static_cast<Signed>(sums.data<T>()[i]));
          if (!entries.in_both[i] || least <= magnitude) kept.push_back(i);
        }
      }));
  return kept;
}

absl::Status SparseAdd(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor a, SparseTensor::Read(context, 0));
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor b, SparseTensor::Read(context, 3));
  if (a.shape != b.shape || a.shape.empty()) {
    return InvalidArgument("cannot add sparse tensors of shapes ", a.shape, " and ", b.shape);
  }
  const Union entries(a, b);
  MUSTER_ASSIGN_OR_RETURN(Tensor indices,
                          Tensor::Allocate(DType::kInt64, {entries.size(), a.shape.rank()}));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, indices, entries.a_places, a.indices));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, indices, entries.b_places, b.indices));
  MUSTER_ASSIGN_OR_RETURN(Tensor sums, Tensor::Zeros(a.values.dtype(), {entries.size()}));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, sums, entries.a_places, a.values));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kAdd, sums, entries.b_places, b.values));
  MUSTER_ASSIGN_OR_RETURN(const auto kept, DropSmallSums(entries, sums, context.input(6)));
  return SetResults(context, {TakeRows(indices, kept), TakeRows(sums, kept), context.input(2)});
}

absl::Status SparseTensorDenseAdd(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor a, SparseTensor::Read(context, 0));
  Tensor sum = context.TakeInput(3);
  if (a.shape != sum.shape()) {
    return InvalidArgument("the shapes differ: ", a.shape, " and ", sum.shape());
  }
  MUSTER_RETURN_IF_ERROR(ScatterNd(ScatterMode::kAdd, sum, a.indices, a.values));
  return SetResult(context, std::move(sum));
}

// Combines each entry with the element at its place in a dense tensor, which is broadcast.
Kernel SparseDenseElementwise(std::string_view op) {
  return [op = FindBinaryOp(op)](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 0));
    MUSTER_RETURN_IF_ERROR(FlattenIndices(sparse.indices, sparse.shape).status());
    const Tensor& dense = context.input(3);
    MUSTER_ASSIGN_OR_RETURN(const Layout layout, StretchedLayout(dense.shape(), sparse.shape));
    std::vector<int64_t> places(sparse.count());
    for (int64_t i = 0; i < sparse.count(); ++i) {
      places[i] = std::inner_product(layout.strides.begin(), layout.strides.end(),
                                     sparse.index(i).begin(), int64_t{0});
    }
    MUSTER_ASSIGN_OR_RETURN(const Tensor flat, dense.Reshaped({dense.size()}));
    MUSTER_ASSIGN_OR_RETURN(Tensor operands, TakeRows(flat, places));
    return SetResult(context, Apply(*op, sparse.values, std::move(operands)));
  };
}

// A group without entries gives zero; the missing elements of the others take no part.
template <ScatterMode kMode>
absl::Status SparseReduce(KernelContext& context, bool keep_dims) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 0));
  MUSTER_RETURN_IF_ERROR(FlattenIndices(sparse.indices, sparse.shape).status());
  if (context.input(3).rank() > 1) return ExpectRank(context.input(3), 1, "reduction_axes");
  MUSTER_ASSIGN_OR_RETURN(const Integers axes, ReadIntegers(context.input(3), "reduction_axes"));
  std::vector<bool> reduced(sparse.shape.size());
  for (const int64_t dim : axes) {
    MUSTER_ASSIGN_OR_RETURN(const int axis, NormalizeAxis(dim, sparse.shape.rank()));
    reduced[axis] = true;
  }
  Shape shape;
  std::vector<int64_t> groups(sparse.count());
  for (int axis = 0; axis < sparse.shape.rank(); ++axis) {
    if (keep_dims || !reduced[axis]) shape.push_back(reduced[axis] ? 1 : sparse.shape[axis]);
    for (int64_t i = 0; i < sparse.count() && !reduced[axis]; ++i) {
      groups[i] = groups[i] * sparse.shape[axis] + sparse.index(i)[axis];
    }
  }
  MUSTER_ASSIGN_OR_RETURN(Tensor out, Tensor::Zeros(sparse.values.dtype(), std::move(shape)));
  if (kMode == ScatterMode::kMax) {
    MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, out, groups, sparse.values));
  }
  MUSTER_RETURN_IF_ERROR(ScatterRows(kMode, out, groups, sparse.values));
  return SetResult(context, std::move(out));
}

template <typename T>
T MultiplyAdd(T sum, T a, T b) {
  if constexpr (kIsNarrowFloat<T>) {
    return T(static_cast<float>(sum) + static_cast<float>(a) * static_cast<float>(b));
  } else if constexpr (std::signed_integral<T>) {
    return static_cast<T>(MultiplyAdd<std::make_unsigned_t<T>>(sum, a, b));
  } else {
    return sum + a * b;
  }
}

absl::Status SparseTensorDenseMatMul(KernelContext& context, bool adjoint_a, bool adjoint_b) {
  MUSTER_ASSIGN_OR_RETURN(SparseTensor a, SparseTensor::Read(context, 0));
  Tensor b = context.TakeInput(3);
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(a.values, b));
  const int outer = adjoint_a ? 1 : 0;
  if (a.shape.rank() != 2 || b.rank() != 2 || a.shape[1 - outer] != b.dim(adjoint_b ? 1 : 0)) {
    return InvalidArgument("cannot multiply matrices of shapes ", a.shape, " and ", b.shape());
  }
  MUSTER_RETURN_IF_ERROR(FlattenIndices(a.indices, a.shape).status());
  if (adjoint_a) a.values = Conjugate(std::move(a.values));
  if (adjoint_b) {
    MUSTER_ASSIGN_OR_RETURN(b, Transpose(Conjugate(b), Integers{1, 0}));
  }
  const int64_t width = b.dim(1);
  MUSTER_ASSIGN_OR_RETURN(Tensor product, Tensor::Zeros(b.dtype(), {a.shape[outer], width}));
  MUSTER_RETURN_IF_ERROR(Dispatch(kFloats | kComplexes | kIndices, b.dtype(), [&]<typename T>() {
    for (int64_t i = 0; i < a.count(); ++i) {
      const T factor = a.values.data<T>()[i];
      const T* const row = b.data<T>() + a.index(i)[1 - outer] * width;
      T* const out = product.mutable_data<T>() + a.index(i)[outer] * width;
      for (int64_t j = 0; j < width; ++j) out[j] = MultiplyAdd(out[j], factor, row[j]);
    }
  }));
  return SetResult(context, std::move(product));
}

}  // namespace

void AddSparseArithmeticOps(OpTable& ops) {
  constexpr std::string_view kReduction =
      "input_indices, input_values, input_shape, reduction_axes -> output";
  ops.Add("SparseAdd",
          "a_indices, a_values, a_shape, b_indices, b_values, b_shape, thresh -> sum_indices, "
          "sum_values, sum_shape",
          SparseAdd);
  ops.Add("SparseTensorDenseAdd", "a_indices, a_values, a_shape, b -> output",
          SparseTensorDenseAdd);
  for (const std::string op : {"Add", "Mul", "Div"}) {
    ops.Add("SparseDenseCwise" + op, "sp_indices, sp_values, sp_shape, dense -> output",
            SparseDenseElementwise(op));
  }
  ops.Add("SparseReduceSum", kReduction,
          WithAttr(SparseReduce<ScatterMode::kAdd>, "keep_dims", false));
  ops.Add("SparseReduceMax", kReduction,
          WithAttr(SparseReduce<ScatterMode::kMax>, "keep_dims", false));
  ops.Add("SparseTensorDenseMatMul", "a_indices, a_values, a_shape, b -> product",
          [](NodeInfo& node) -> absl::StatusOr<Kernel> {
            return [adjoint_a = node.Get("adjoint_a", false),
                    adjoint_b = node.Get("adjoint_b", false)](KernelContext& context) {
              return SparseTensorDenseMatMul(context, adjoint_a, adjoint_b);
            };
          });
}

}  // namespace muster::internal

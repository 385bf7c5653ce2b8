// Arithmetic on sparse tensors.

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
#include "muster/values/support/dispatch.h"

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

  absl::StatusOr<Tensor> Indices(const SparseTensor& a, const SparseTensor& b) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor indices,
                            Tensor::Allocate(DType::kInt64, {size(), a.shape.rank()}));
    MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, indices, a_places, a.indices));
    MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, indices, b_places, b.indices));
    return indices;
  }

  // The values in their places, among zeros.
  absl::StatusOr<Tensor> Spread(const Tensor& values, std::span<const int64_t> places) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor spread, Tensor::Zeros(values.dtype(), {size()}));
    MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, spread, places, values));
    return spread;
  }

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

absl::Status ExpectCombinable(const SparseTensor& a, const SparseTensor& b) {
  if (a.shape == b.shape && !a.shape.empty()) return absl::OkStatus();
  return InvalidArgument("cannot combine sparse tensors of shapes ", a.shape, " and ", b.shape);
}

absl::Status SparseAdd(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor a, SparseTensor::Read(context, 0));
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor b, SparseTensor::Read(context, 3));
  MUSTER_RETURN_IF_ERROR(ExpectCombinable(a, b));
  const Union entries(a, b);
  MUSTER_ASSIGN_OR_RETURN(const Tensor indices, entries.Indices(a, b));
  MUSTER_ASSIGN_OR_RETURN(Tensor sums, entries.Spread(a.values, entries.a_places));
  MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kAdd, sums, entries.b_places, b.values));
  MUSTER_ASSIGN_OR_RETURN(const auto kept, DropSmallSums(entries, sums, context.input(6)));
  return SetResults(context, {TakeRows(indices, kept), TakeRows(sums, kept), context.input(2)});
}

// Where only one has an entry, the other counts as zero.
Kernel SparseSparseElementwise(std::string_view op) {
  return [op = FindBinaryOp(op)](KernelContext& context) -> absl::Status {
    MUSTER_ASSIGN_OR_RETURN(const SparseTensor a, SparseTensor::Read(context, 0));
    MUSTER_ASSIGN_OR_RETURN(const SparseTensor b, SparseTensor::Read(context, 3));
    MUSTER_RETURN_IF_ERROR(ExpectCombinable(a, b));
    const Union entries(a, b);
    MUSTER_ASSIGN_OR_RETURN(Tensor x, entries.Spread(a.values, entries.a_places));
    MUSTER_ASSIGN_OR_RETURN(Tensor y, entries.Spread(b.values, entries.b_places));
    return SetResults(context, {entries.Indices(a, b), Apply(*op, std::move(x), std::move(y))});
  };
}

// Over the entries that differ only in their last coordinate. The results are in row-major order.
absl::Status SparseSoftmax(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const SparseTensor sparse, SparseTensor::Read(context, 0));
  if (sparse.shape.rank() < 2 || !IsFloating(sparse.values.dtype())) {
    return InvalidArgument("expected floats of rank 2 or more, but got ", sparse.values.dtype(),
                           sparse.shape);
  }
  MUSTER_ASSIGN_OR_RETURN(const Tensor positions, FlattenIndices(sparse.indices, sparse.shape));
  const std::vector<int64_t> order = sparse.RowMajorOrder();
  MUSTER_ASSIGN_OR_RETURN(Tensor values, TakeRows(sparse.values, order));
  MUSTER_ASSIGN_OR_RETURN(values, Cast(std::move(values), DType::kFloat64));
  const auto row_of = [&](size_t i) {
    return positions.data<int64_t>()[order[i]] / sparse.shape.back();
  };
  for (size_t first = 0, last = 0; first < order.size(); first = last) {
    while (last < order.size() && row_of(last) == row_of(first)) ++last;
    const std::span<double> row = values.mutable_values<double>().subspan(first, last - first);
    const double largest = std::ranges::max(row);
    double sum = 0;
    for (double& value : row) sum += value = std::exp(value - largest);
    for (double& value : row) value /= sum;
  }
  return SetResult(context, Cast(std::move(values), sparse.values.dtype()));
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
// With three outputs, the result is sparse and has no such groups.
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
  const bool stays_sparse = context.num_outputs() > 1;
  std::vector<int64_t> held;
  if (stays_sparse) {
    held = groups;
    std::ranges::sort(held);
    held.erase(std::unique(held.begin(), held.end()), held.end());
    for (int64_t& group : groups) group = std::ranges::lower_bound(held, group) - held.begin();
  }
  MUSTER_ASSIGN_OR_RETURN(
      Tensor out,
      Tensor::Zeros(sparse.values.dtype(), stays_sparse ? Shape{std::ssize(held)} : shape));
  if (kMode == ScatterMode::kMax) {
    MUSTER_RETURN_IF_ERROR(ScatterRows(ScatterMode::kUpdate, out, groups, sparse.values));
  }
  MUSTER_RETURN_IF_ERROR(ScatterRows(kMode, out, groups, sparse.values));
  if (stays_sparse)
    return SetResults(context, {ExpandPositions(held, shape), out, Tensor::Vector<int64_t>(shape)});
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
          SparseAdd, {.shape_from_data = true});
  ops.Add("SparseTensorDenseAdd", "a_indices, a_values, a_shape, b -> output",
          SparseTensorDenseAdd);
  for (const std::string op : {"Add", "Mul", "Div"}) {
    ops.Add("SparseDenseCwise" + op, "sp_indices, sp_values, sp_shape, dense -> output",
            SparseDenseElementwise(op));
  }
  ops.Add("SparseReduceSum", kReduction,
          WithAttr(SparseReduce<ScatterMode::kAdd>, "keep_dims", false), {.shape_from_data = true});
  ops.Add("SparseReduceMax", kReduction,
          WithAttr(SparseReduce<ScatterMode::kMax>, "keep_dims", false), {.shape_from_data = true});
  constexpr std::string_view kSparseReduction =
      "input_indices, input_values, input_shape, reduction_axes -> output_indices, output_values, "
      "output_shape";
  ops.Add("SparseReduceSumSparse", kSparseReduction,
          WithAttr(SparseReduce<ScatterMode::kAdd>, "keep_dims", false), {.shape_from_data = true});
  ops.Add("SparseReduceMaxSparse", kSparseReduction,
          WithAttr(SparseReduce<ScatterMode::kMax>, "keep_dims", false), {.shape_from_data = true});
  for (const std::string op : {"Maximum", "Minimum"}) {
    ops.Add("SparseSparse" + op,
            "a_indices, a_values, a_shape, b_indices, b_values, b_shape -> output_indices, "
            "output_values",
            SparseSparseElementwise(op), {.shape_from_data = true});
  }
  ops.Add("SparseSoftmax", "sp_indices, sp_values, sp_shape -> output", SparseSoftmax);
  ops.Add("SparseTensorDenseMatMul", "a_indices, a_values, a_shape, b -> product",
          [](NodeInfo& node) -> absl::StatusOr<Kernel> {
            return [adjoint_a = node.Get("adjoint_a", false),
                    adjoint_b = node.Get("adjoint_b", false)](KernelContext& context) {
              return SparseTensorDenseMatMul(context, adjoint_a, adjoint_b);
            };
          },
          {.shape_from_data = true});
}

}  // namespace muster::internal

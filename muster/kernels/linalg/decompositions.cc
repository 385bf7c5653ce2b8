// Decompositions of batches of matrices, and the solvers on top of them. All compute in float64 or
// complex128.

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>
#include <vector>

#include "muster/kernels/array/conjugate.h"
#include "muster/kernels/array/sizes.h"
#include "muster/kernels/array/strided_copy.h"
#include "muster/kernels/array/with_attr.h"
#include "muster/kernels/internal/broadcast.h"
#include "muster/kernels/linalg/factorizations.h"
#include "muster/kernels/linalg/linalg_ops.h"
#include "muster/kernels/math/scalar_ops.h"
#include "muster/kernels/support/cast.h"

namespace muster::internal {
namespace {

constexpr Elements<double, std::complex<double>> kComputed;
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

struct Matrices {
  // A float64 or complex128 copy of `input`, or of its adjoint.
  static absl::StatusOr<Matrices> Read(const Tensor& input, bool adjoint = false) {
    if (!IsFloating(input.dtype()) && !IsComplex(input.dtype())) {
      return InvalidArgument("dtype ", input.dtype(), " is not supported");
    }
    MUSTER_RETURN_IF_ERROR(ExpectMinRank(input, 2, "the input"));
    MUSTER_ASSIGN_OR_RETURN(
        Tensor wide, Cast(input, IsComplex(input.dtype()) ? DType::kComplex128 : DType::kFloat64));
    const int batch_rank = wide.rank() - 2;
    if (adjoint) {
      Integers order(wide.rank());
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[batch_rank], order.back());
      MUSTER_ASSIGN_OR_RETURN(wide, Transpose(Conjugate(wide), order));
    }
    return Matrices{wide, wide.shape().Axes(0, batch_rank), wide.dim(batch_rank),
                    wide.shape().back()};
  }

  static absl::StatusOr<Matrices> ReadSquare(const Tensor& input, bool adjoint = false) {
    MUSTER_ASSIGN_OR_RETURN(Matrices matrices, Read(input, adjoint));
    if (matrices.rows == matrices.columns) return matrices;
    return InvalidArgument("the matrices must be square, but have shape ", input.shape());
  }

  // Zeros of this dtype and batch, with a matrix, a vector or a scalar of shape `each` in place of
  // each matrix.
  absl::StatusOr<Matrices> ZerosOf(const Shape& each) const {
    MUSTER_ASSIGN_OR_RETURN(Tensor zeros, Tensor::Zeros(tensor.dtype(), JoinShapes({batch, each})));
    return Matrices{std::move(zeros), batch, each.rank() > 1 ? each[0] : 1,
                    each.empty() ? 1 : each.back()};
  }

  absl::StatusOr<Matrices> IdentitiesOf(int64_t height, int64_t width) const {
    MUSTER_ASSIGN_OR_RETURN(Matrices out, ZerosOf({height, width}));
    if (out.tensor.size() == 0) return out;
    MUSTER_ASSIGN_OR_RETURN(const Tensor one, Cast(Tensor::Scalar(1.0), tensor.dtype()));
    CopyBox({CountFrom(batch, 0), std::min(height, width)}, one, {0, {0, 0}}, out.tensor,
            {0, {height * width, width + 1}});
    return out;
  }

  absl::Status BroadcastBatch(const Shape& full) {
    const Shape shape = JoinShapes({full, {rows, columns}});
    MUSTER_ASSIGN_OR_RETURN(const Layout layout, StretchedLayout(tensor.shape(), shape));
    MUSTER_ASSIGN_OR_RETURN(tensor, ReadBox(shape, tensor, layout, shape));
    batch = full;
    return absl::OkStatus();
  }

  template <typename T>
  MatrixView<const T> In(int64_t index) const {
    return {tensor.data<T>() + index * rows * columns, rows, columns};
  }
  // Has no data if there is no tensor.
  template <typename T>
  MatrixView<T> Out(int64_t index) {
    if (!tensor.valid()) return {};
    return {tensor.mutable_data<T>() + index * rows * columns, rows, columns};
  }

  Tensor tensor;
  Shape batch;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Calls `visit.template operator()<T>(index)` for each matrix, unless they are empty. Then sets the
// outputs, in the dtype of input 0. One without a tensor is not asked for, and is a scalar.
template <typename Visitor>
absl::Status ForEachMatrix(KernelContext& context, const Matrices& a,
                           std::initializer_list<const Matrices*> outputs, const Visitor& visit) {
  const int64_t count = a.tensor.size() == 0 ? 0 : CountFrom(a.batch, 0);
  for (int64_t i = 0; i < count; ++i) {
    MUSTER_RETURN_IF_ERROR(context.CheckCancelled());
    MUSTER_RETURN_IF_ERROR(Dispatch(kComputed, a.tensor.dtype(),
                                    [&]<typename T>() { return visit.template operator()<T>(i); }));
  }
  const DType dtype = context.input(0).dtype();
  for (int number = 0; number < context.num_outputs(); ++number) {
    const Matrices* const output = outputs.begin()[number];
    MUSTER_ASSIGN_OR_RETURN(Tensor result, output->tensor.valid() ? Cast(output->tensor, dtype)
                                                                  : Tensor::Zeros(dtype, {}));
    context.SetOutput(number, std::move(result));
  }
  return absl::OkStatus();
}

template <typename T>
void FillWithNan(MatrixView<T> view) {
  std::fill_n(view.data, view.rows * view.columns, T(kNan));
}

template <typename T>
struct Lu {
  explicit Lu(MatrixView<const T> a) : size(a.rows), triangles(size * size), rows(size) {
    sign = FactorLu(a, {triangles.data(), size, size}, rows.data());
  }
  T Pivot(int64_t i) const { return triangles[i * (size + 1)]; }

  absl::Status Solve(MatrixView<const T> b, MatrixView<T> x) const {
    for (int64_t i = 0; i < size; ++i) {
      // As in TensorFlow, a NaN that is not in the first pivot spreads through the result.
      if (Pivot(i) == T(0) || std::isnan(std::abs(Pivot(0))))
        return InvalidArgument("a matrix is not invertible");
      std::copy_n(b.data + rows[i] * b.columns, b.columns, x.data + i * b.columns);
    }
    SolveTriangular<T>(Triangle::kUnitLower, {triangles.data(), size, size}, x);
    SolveTriangular<T>(Triangle::kUpper, {triangles.data(), size, size}, x);
    return absl::OkStatus();
  }

  // The determinant's sign, and the logarithm of its magnitude.
  std::pair<T, double> LogDeterminant() const {
    std::pair<T, double> result(sign, 0);
    for (int64_t i = 0; i < size; ++i) {
      result.first *= Pivot(i) / std::abs(Pivot(i));
      result.second += std::log(std::abs(Pivot(i)));
    }
    if (!std::isfinite(result.second)) result = {0, result.second > 0 ? HUGE_VAL : -HUGE_VAL};
    return result;
  }

  int64_t size;
  std::vector<T> triangles;
  std::vector<int64_t> rows;
  int sign = 1;
};

// A matrix that is not positive definite gives NaN.
absl::Status Cholesky(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::ReadSquare(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(Matrices lower, a.ZerosOf({a.rows, a.rows}));
  return ForEachMatrix(context, a, {&lower}, [&]<typename T>(int64_t i) {
    if (!FactorCholesky(a.In<T>(i), lower.Out<T>(i))) FillWithNan(lower.Out<T>(i));
  });
}

absl::Status SolveEach(KernelContext& context, const Matrices& a, const Matrices& b) {
  MUSTER_ASSIGN_OR_RETURN(Matrices x, b.ZerosOf({b.rows, b.columns}));
  return ForEachMatrix(context, b, {&x}, [&]<typename T>(int64_t i) {
    return Lu<T>(a.In<T>(i)).Solve(b.In<T>(i), x.Out<T>(i));
  });
}

absl::Status MatrixInverse(KernelContext& context, bool adjoint) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::ReadSquare(context.input(0), adjoint));
  MUSTER_ASSIGN_OR_RETURN(const Matrices identities, a.IdentitiesOf(a.rows, a.rows));
  return SolveEach(context, a, identities);
}

absl::StatusOr<Matrices> ReadRightHandSides(const KernelContext& context, const Matrices& a,
                                            bool batches_broadcast) {
  MUSTER_RETURN_IF_ERROR(ExpectSameDType(context.input(0), context.input(1)));
  MUSTER_ASSIGN_OR_RETURN(Matrices b, Matrices::Read(context.input(1)));
  if (b.rows == a.rows && (batches_broadcast || b.batch == a.batch)) return b;
  return InvalidArgument("matrices of shape ", a.tensor.shape(),
                         " do not suit right-hand sides of shape ", b.tensor.shape());
}

absl::Status MatrixSolve(KernelContext& context, bool adjoint) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::ReadSquare(context.input(0), adjoint));
  MUSTER_ASSIGN_OR_RETURN(const Matrices b,
                          ReadRightHandSides(context, a, /*batches_broadcast=*/false));
  return SolveEach(context, a, b);
}

absl::Status MatrixTriangularSolve(KernelContext& context, bool lower, bool adjoint) {
  MUSTER_ASSIGN_OR_RETURN(Matrices a, Matrices::ReadSquare(context.input(0), adjoint));
  MUSTER_ASSIGN_OR_RETURN(Matrices x, ReadRightHandSides(context, a, /*batches_broadcast=*/true));
  MUSTER_ASSIGN_OR_RETURN(const Shape batch, BroadcastShapes(a.batch, x.batch));
  MUSTER_RETURN_IF_ERROR(a.BroadcastBatch(batch));
  MUSTER_RETURN_IF_ERROR(x.BroadcastBatch(batch));
  x.tensor.MakeUnique();
  const Triangle triangle = lower != adjoint ? Triangle::kLower : Triangle::kUpper;
  return ForEachMatrix(context, x, {&x}, [&]<typename T>(int64_t i) {
    SolveTriangular(triangle, a.In<T>(i), x.Out<T>(i));
  });
}

// With two outputs, the sign and the logarithm; with one, the determinant itself.
absl::Status Determinant(KernelContext& context) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::ReadSquare(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(Matrices factor, a.IdentitiesOf(1, 1));
  MUSTER_ASSIGN_OR_RETURN(factor.tensor, std::move(factor.tensor).Reshaped(a.batch));
  MUSTER_ASSIGN_OR_RETURN(Matrices logarithm, a.ZerosOf({}));
  const bool whole = context.num_outputs() == 1;
  return ForEachMatrix(context, a, {&factor, &logarithm}, [&]<typename T>(int64_t i) {
    const auto [sign, log] = Lu<T>(a.In<T>(i)).LogDeterminant();
    *factor.Out<T>(i).data = whole ? sign * std::exp(log) : sign;
    *logarithm.Out<T>(i).data = log;
  });
}

absl::Status Qr(KernelContext& context, bool full) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::Read(context.input(0)));
  const int64_t inner = full ? a.rows : std::min(a.rows, a.columns);
  MUSTER_ASSIGN_OR_RETURN(Matrices q, a.IdentitiesOf(a.rows, inner));
  MUSTER_ASSIGN_OR_RETURN(Matrices r, a.ZerosOf({inner, a.columns}));
  return ForEachMatrix(context, a, {&q, &r}, [&]<typename T>(int64_t i) {
    FactorQr(a.In<T>(i), q.Out<T>(i), r.Out<T>(i));
  });
}

absl::Status SelfAdjointEig(KernelContext& context, bool with_vectors) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::ReadSquare(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(Matrices values, a.ZerosOf({a.rows}));
  MUSTER_ASSIGN_OR_RETURN(Matrices vectors,
                          with_vectors ? a.ZerosOf({a.rows, a.rows}) : Matrices());
  return ForEachMatrix(context, a, {&values, &vectors}, [&]<typename T>(int64_t i) {
    return FactorSelfAdjoint(a.In<T>(i), values.Out<T>(i).data, vectors.Out<T>(i))
               ? absl::OkStatus()
               : InvalidArgument("the eigenvalues do not converge; is the matrix finite?");
  });
}

// A matrix that is not finite gives NaN.
absl::Status Svd(KernelContext& context, bool with_vectors, bool full) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::Read(context.input(0)));
  const int64_t shorter = std::min(a.rows, a.columns);
  const auto basis = [&](int64_t size) {
    return with_vectors ? a.IdentitiesOf(size, full ? size : shorter) : Matrices();
  };
  MUSTER_ASSIGN_OR_RETURN(Matrices s, a.ZerosOf({shorter}));
  MUSTER_ASSIGN_OR_RETURN(Matrices u, basis(a.rows));
  MUSTER_ASSIGN_OR_RETURN(Matrices v, basis(a.columns));
  return ForEachMatrix(context, a, {&s, &u, &v}, [&]<typename T>(int64_t i) {
    if (FactorSvd(a.In<T>(i), s.Out<T>(i).data, u.Out<T>(i), v.Out<T>(i))) return;
    for (Matrices* output : {&s, &u, &v}) FillWithNan(output->Out<T>(i));
  });
}

// Adds V diag(weights) U* b to x, from the thin singular value decomposition of a matrix.
template <typename T>
void ApplyPseudoInverse(MatrixView<T> u, std::span<const double> weights, MatrixView<T> v,
                        MatrixView<const T> b, MatrixView<T> x) {
  for (int64_t k = 0; k < u.columns; ++k) {
    for (int64_t j = 0; j < b.columns; ++j) {
      T along = 0;
      for (int64_t i = 0; i < b.rows; ++i) {
        along += Conjugate(u.data[i * u.columns + k]) * b.data[i * b.columns + j];
      }
      for (int64_t i = 0; i < x.rows; ++i) {
        x.data[i * x.columns + j] += v.data[i * v.columns + k] * along * weights[k];
      }
    }
  }
}

// The least-squares solution of least norm. Only with `fast` is it regularised, and only without
// may the matrix lack full rank.
absl::Status MatrixSolveLs(KernelContext& context, bool fast) {
  MUSTER_ASSIGN_OR_RETURN(const Matrices a, Matrices::Read(context.input(0)));
  MUSTER_ASSIGN_OR_RETURN(const Matrices b,
                          ReadRightHandSides(context, a, /*batches_broadcast=*/false));
  MUSTER_ASSIGN_OR_RETURN(const double l2, ReadScalar<double>(context.input(2), "l2_regularizer"));
  if (!(l2 >= 0)) return InvalidArgument("l2_regularizer must not be negative, but is ", l2);
  const int64_t shorter = std::min(a.rows, a.columns);
  const double epsilon = context.input(0).dtype() == a.tensor.dtype()
                             ? std::numeric_limits<double>::epsilon()
                             : std::numeric_limits<float>::epsilon();
  MUSTER_ASSIGN_OR_RETURN(Matrices x, a.ZerosOf({a.columns, b.columns}));
  MUSTER_ASSIGN_OR_RETURN(Matrices u, a.ZerosOf({a.rows, shorter}));
  MUSTER_ASSIGN_OR_RETURN(Matrices v, a.ZerosOf({a.columns, shorter}));
  return ForEachMatrix(context, a, {&x}, [&]<typename T>(int64_t i) {
    std::vector<T> values(shorter);
    if (!FactorSvd(a.In<T>(i), values.data(), u.Out<T>(i), v.Out<T>(i))) {
      FillWithNan(x.Out<T>(i));
      return absl::OkStatus();
    }
    const double negligible = std::real(values[0]) * epsilon * static_cast<double>(shorter);
    std::vector<double> weights;
    for (const T& value : values) {
      const double s = std::real(value);
      const bool regularized = fast && l2 > 0;
      if (s <= negligible && fast && !regularized) {
        return InvalidArgument("a matrix lacks full rank; set l2_regularizer, or fast=False");
      }
      weights.push_back(regularized ? s / (s * s + l2) : s > negligible ? 1 / s : 0);
    }
    ApplyPseudoInverse(u.Out<T>(i), weights, v.Out<T>(i), b.In<T>(i), x.Out<T>(i));
    return absl::OkStatus();
  });
}

// For an op with two boolean attributes, of which the first is true by default and the second not.
KernelFactory WithFlags(absl::Status (*run)(KernelContext&, bool, bool), std::string_view first,
                        std::string_view second) {
  return [=](NodeInfo& node) -> absl::StatusOr<Kernel> {
    return [run, a = node.Get(first, true), b = node.Get(second, false)](KernelContext& context) {
      return run(context, a, b);
    };
  };
}

}  // namespace

void AddDecompositionOps(OpTable& ops) {
  ops.Add("Cholesky", "input -> output", Cholesky);
  ops.Add("MatrixInverse", "input -> output", WithAttr(MatrixInverse, "adjoint", false));
  ops.Add("MatrixSolve", "matrix, rhs -> output", WithAttr(MatrixSolve, "adjoint", false));
  ops.Add("MatrixSolveLs", "matrix, rhs, l2_regularizer -> output",
          WithAttr(MatrixSolveLs, "fast", true));
  ops.Add("MatrixTriangularSolve", "matrix, rhs -> output",
          WithFlags(MatrixTriangularSolve, "lower", "adjoint"));
  ops.Add("MatrixDeterminant", "input -> output", Determinant);
  ops.Add("LogMatrixDeterminant", "input -> sign, log_abs_determinant", Determinant);
  ops.Add("Qr", "input -> q, r", WithAttr(Qr, "full_matrices", false));
  ops.Add("SelfAdjointEigV2", "input -> e, v", WithAttr(SelfAdjointEig, "compute_v", true));
  ops.Add("Svd", "input -> s, u, v", WithFlags(Svd, "compute_uv", "full_matrices"));
}

}  // namespace muster::internal

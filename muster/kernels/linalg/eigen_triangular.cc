#include <complex>

#include <Eigen/Cholesky>
#include <Eigen/LU>

#include "muster/kernels/linalg/eigen_views.h"

namespace muster::internal {

template <typename T>
bool FactorCholesky(MatrixView<const T> a, MatrixView<T> lower) {
  const Eigen::LLT<EigenMatrix<T>> cholesky(Load(a));
  Store<T>(cholesky.matrixL(), lower);
  return cholesky.info() == Eigen::Success;
}

template <typename T>
int FactorLu(MatrixView<const T> a, MatrixView<T> triangles, int64_t* rows) {
  const Eigen::PartialPivLU<EigenMatrix<T>> lu(Load(a));
  Store(lu.matrixLU(), triangles);
  for (int64_t i = 0; i < a.rows; ++i) rows[lu.permutationP().indices()[i]] = i;
  return static_cast<int>(lu.permutationP().determinant());
}

template <typename T>
void SolveTriangular(Triangle triangle, MatrixView<const T> a, MatrixView<T> b) {
  EigenMatrix<T> matrix = Load(a);
  EigenMatrix<T> x = Load(b);
  if (triangle == Triangle::kUnitLower) matrix.diagonal().setOnes();
  if (triangle == Triangle::kUpper) {
    matrix.template triangularView<Eigen::Upper>().solveInPlace(x);
  } else {
    matrix.template triangularView<Eigen::Lower>().solveInPlace(x);
  }
  Store(x, b);
}

using Complex = std::complex<double>;
template bool FactorCholesky(MatrixView<const double>, MatrixView<double>);
template bool FactorCholesky(MatrixView<const Complex>, MatrixView<Complex>);
template int FactorLu(MatrixView<const double>, MatrixView<double>, int64_t*);
template int FactorLu(MatrixView<const Complex>, MatrixView<Complex>, int64_t*);
template void SolveTriangular(Triangle, MatrixView<const double>, MatrixView<double>);
template void SolveTriangular(Triangle, MatrixView<const Complex>, MatrixView<Complex>);

}  // namespace muster::internal

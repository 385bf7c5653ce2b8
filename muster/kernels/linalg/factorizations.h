// Eigen's factorizations of one matrix that is not empty. They are slow to compile, so they exist
// only for double and std::complex<double>, in files that include little else.
#pragma once

#include <cstdint>

namespace muster::internal {

// Borrowed, and row-major. An output has the right size already.
template <typename T>
struct MatrixView {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
};

// Reads the lower triangle. False if the matrix is not positive definite.
template <typename T>
bool FactorCholesky(MatrixView<const T> a, MatrixView<T> lower);

// LU with partial pivoting: both triangles in one matrix, and for each of its rows, the row of `a`
// that it stands for. Returns the sign of that permutation.
template <typename T>
int FactorLu(MatrixView<const T> a, MatrixView<T> triangles, int64_t* rows);

enum class Triangle : uint8_t { kLower, kUnitLower, kUpper };

// Replaces `b` by the x for which a x = b.
template <typename T>
void SolveTriangular(Triangle triangle, MatrixView<const T> a, MatrixView<T> b);

// `q` has as many columns as `a` has rows, or only as many as the shorter side of `a`.
template <typename T>
void FactorQr(MatrixView<const T> a, MatrixView<T> q, MatrixView<T> r);

// Reads the lower triangle. `vectors` may have no data. False if it does not converge.
template <typename T>
bool FactorSelfAdjoint(MatrixView<const T> a, T* values, MatrixView<T> vectors);

// `u` and `v` are full or thin, as `q` is, or have no data. False if `a` is not finite.
template <typename T>
bool FactorSvd(MatrixView<const T> a, T* values, MatrixView<T> u, MatrixView<T> v);

}  // namespace muster::internal

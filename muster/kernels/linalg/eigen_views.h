#pragma once

#include <mutex>
#include <type_traits>

#include <Eigen/Core>

#include "muster/kernels/linalg/factorizations.h"

namespace muster::internal {

// What Eigen works on.
template <typename T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

// Eigen cuts products and solves into blocks that fit the processor's caches, and the blocks decide
// the order of each sum. With constant sizes, every machine computes the same bits.
inline void FixEigenBlockSizes() {
  static std::once_flag once;
  std::call_once(once, [] { Eigen::setCpuCacheSizes(32 << 10, 256 << 10, 2 << 20); });
}

// Every factorization starts here.
template <typename T>
EigenMatrix<std::remove_const_t<T>> Load(MatrixView<T> view) {
  FixEigenBlockSizes();
  EigenMatrix<std::remove_const_t<T>> matrix(view.rows, view.columns);
  for (int64_t i = 0; i < view.rows; ++i) {
    for (int64_t j = 0; j < view.columns; ++j) matrix(i, j) = view.data[i * view.columns + j];
  }
  return matrix;
}

// Fills the view from the top left corner of the matrix.
template <typename T>
void Store(const EigenMatrix<T>& matrix, MatrixView<T> view) {
  for (int64_t i = 0; i < view.rows; ++i) {
    for (int64_t j = 0; j < view.columns; ++j) view.data[i * view.columns + j] = matrix(i, j);
  }
}

}  // namespace muster::internal

#pragma once

#include <type_traits>

#include <Eigen/Core>

#include "muster/kernels/linalg/factorizations.h"

namespace muster::internal {

// What Eigen works on.
template <typename T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <typename T>
EigenMatrix<std::remove_const_t<T>> Load(MatrixView<T> view) {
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

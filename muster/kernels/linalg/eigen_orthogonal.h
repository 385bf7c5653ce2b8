// The factorizations that are built on Householder reflections. They share most of their code, so
// one file instantiates them all for an element type.
#pragma once

#include <algorithm>

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>

#include "muster/kernels/linalg/eigen_views.h"

namespace muster::internal {

template <typename T>
void FactorQr(MatrixView<const T> a, MatrixView<T> q, MatrixView<T> r) {
  const Eigen::HouseholderQR<EigenMatrix<T>> qr(Load(a));
  EigenMatrix<T> basis = EigenMatrix<T>::Identity(q.rows, q.columns);
  qr.householderQ().applyThisOnTheLeft(basis);
  Store(basis, q);
  Store<T>(qr.matrixQR().template triangularView<Eigen::Upper>(), r);
}

template <typename T>
bool FactorSelfAdjoint(MatrixView<const T> a, T* values, MatrixView<T> vectors) {
  const Eigen::SelfAdjointEigenSolver<EigenMatrix<T>> solver(
      Load(a), vectors.data != nullptr ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly);
  if (solver.info() != Eigen::Success) return false;
  std::copy_n(solver.eigenvalues().data(), a.rows, values);
  if (vectors.data != nullptr) Store(solver.eigenvectors(), vectors);
  return true;
}

template <typename T>
bool FactorSvd(MatrixView<const T> a, T* values, MatrixView<T> u, MatrixView<T> v) {
  const bool thin = u.columns == v.columns;
  const int wanted =
      thin ? Eigen::ComputeThinU | Eigen::ComputeThinV : Eigen::ComputeFullU | Eigen::ComputeFullV;
  const Eigen::JacobiSVD<EigenMatrix<T>> svd(Load(a), u.data != nullptr ? wanted : 0);
  if (svd.info() != Eigen::Success) return false;
  std::copy_n(svd.singularValues().data(), svd.singularValues().size(), values);
  if (u.data != nullptr) {
    Store(svd.matrixU(), u);
    Store(svd.matrixV(), v);
  }
  return true;
}

}  // namespace muster::internal

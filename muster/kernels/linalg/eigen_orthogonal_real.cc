#include "muster/kernels/linalg/eigen_orthogonal.h"

namespace muster::internal {

template void FactorQr(MatrixView<const double>, MatrixView<double>, MatrixView<double>);
template bool FactorSelfAdjoint(MatrixView<const double>, double*, MatrixView<double>);
template bool FactorSvd(MatrixView<const double>, double*, MatrixView<double>, MatrixView<double>);

}  // namespace muster::internal

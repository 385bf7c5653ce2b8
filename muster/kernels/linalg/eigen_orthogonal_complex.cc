#include <complex>

#include "muster/kernels/linalg/eigen_orthogonal.h"

namespace muster::internal {

using Complex = std::complex<double>;

template void FactorQr(MatrixView<const Complex>, MatrixView<Complex>, MatrixView<Complex>);
template bool FactorSelfAdjoint(MatrixView<const Complex>, Complex*, MatrixView<Complex>);
template bool FactorSvd(MatrixView<const Complex>, Complex*, MatrixView<Complex>,
                        MatrixView<Complex>);

}  // namespace muster::internal

#include "base/linalg/qr.h"

namespace grapnel {

template QrFactors<double> FactorQr(Matrix<double>, Vectors);
template QrFactors<Complex128> FactorQr(ComplexMatrix, Vectors);

}  // namespace grapnel

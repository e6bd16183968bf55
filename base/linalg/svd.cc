#include "base/linalg/svd.h"

namespace grapnel {

template SvdFactors<double> FactorSvd(Matrix<double>, Vectors);
template SvdFactors<Complex128> FactorSvd(ComplexMatrix, Vectors);

}  // namespace grapnel

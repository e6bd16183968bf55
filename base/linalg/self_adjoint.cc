#include "base/linalg/self_adjoint.h"

namespace grapnel {

template std::optional<Eigensystem<double, double>> DiagonalizeSelfAdjoint(Matrix<double>, bool);
template std::optional<Eigensystem<double, Complex128>> DiagonalizeSelfAdjoint(ComplexMatrix, bool);

}  // namespace grapnel

#include "base/linalg/solvers.h"

namespace grapnel {

template Matrix<double> Multiply(const Matrix<double>&, const Matrix<double>&);
template ComplexMatrix Multiply(const ComplexMatrix&, const ComplexMatrix&);
template Matrix<double> SolveTriangular(const Matrix<double>&, Triangle, Matrix<double>);
template ComplexMatrix SolveTriangular(const ComplexMatrix&, Triangle, ComplexMatrix);
template struct LuFactors<double>;
template struct LuFactors<Complex128>;
template LuFactors<double> FactorLu(Matrix<double>);
template LuFactors<Complex128> FactorLu(ComplexMatrix);
template std::optional<Matrix<double>> FactorCholesky(Matrix<double>);
template std::optional<ComplexMatrix> FactorCholesky(ComplexMatrix);

}  // namespace grapnel

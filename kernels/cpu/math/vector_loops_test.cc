// The oracle's tensors are short, so this holds the loops for long runs to the scalar ones.
#include <cmath>
#include <random>

#include "base/convert.h"
#include "kernels/compute/simd/float_loops.h"
#include "kernels/compute/simd/isa.h"
#include "kernels/cpu/math/conversion.h"
#include "kernels/cpu/math/element_loops.h"
#include "ops/math/scalar_op.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

constexpr int64_t kCount = 301;

Tensor Values(DType dtype, int seed) {
  const std::vector<double> special = {0,     -0.0, 1,    -1,  6,        255,
                                       70000, 3e9,  1e-6, NAN, INFINITY, -INFINITY};
  std::mt19937 random(seed);
  std::vector<double> values(kCount);
  for (double& value : values) {
    value = random() % 4 ? std::normal_distribution<double>(0, 3)(random)
                         : special[random() % special.size()];
  }
  return Must(Convert(Tensor::Vector<double>(values), dtype));
}

// In calls of `run` elements each.
Tensor Map(ScalarFunction function, DType dtype, bool repeats_last, int64_t run) {
  const ElementLoop loop = Must(FindNarrowestLoop(function, dtype));
  const int arity = ScalarOpOf(function).arity();
  Tensor inputs[3], result = Must(Tensor::Zeros(loop.result_type, {kCount}));
  for (int i = 0; i < 3; ++i) {
    const bool is_condition = i == 0 && function == ScalarFunction::kSelect;
    inputs[i] = Must(Convert(Values(dtype, i), is_condition ? DType::kBool : loop.operand_type));
  }
  for (int64_t first = 0; first < kCount; first += run) {
    Operand operands[3];
    for (int i = 0; i < 3; ++i) {
      const int64_t step = !(repeats_last && i > 0 && i == arity - 1);
      operands[i] = {inputs[i].data() + first * step * SizeOf(inputs[i].dtype()), step};
    }
    loop.run(operands, result.mutable_data() + first * SizeOf(result.dtype()),
             std::min(run, kCount - first));
  }
  return Must(Convert(result, IsFloating(dtype) ? dtype : DType::kDouble));
}

void ExpectNear(const Tensor& actual, const Tensor& expected, double tolerance) {
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double x = actual.DoubleAt(i), y = expected.DoubleAt(i);
    ASSERT_TRUE(x == y || (std::isnan(x) && std::isnan(y)) ||
                std::abs(x - y) <= tolerance * (std::abs(y) + 1e-30))
        << "element " << i << ": " << x << " and " << y;
  }
}

TEST(VectorLoops, GiveTheScalarLoopsResultsWhereverARunStarts) {
  for (const ScalarOp& scalar : ScalarOps()) {
    if (scalar.Has(ScalarOp::kTakesBitWidth)) continue;
    for (const DType dtype :
         {DType::kFloat, DType::kDouble, DType::kInt32, DType::kInt64, DType::kUint8}) {
      const auto loop = FindNarrowestLoop(scalar.function, dtype);
      constexpr float kSpecialFunctionCost = 100;
      if (!loop.ok() || loop->cost > kSpecialFunctionCost) continue;
      if (dtype == DType::kFloat && FindFloatLoop(scalar.function)) continue;
      for (const bool repeats_last : {false, true}) {
        SCOPED_TRACE(Str(scalar.name, " of ", dtype));
        const Tensor whole = Map(scalar.function, dtype, repeats_last, kCount);
        ExpectNear(whole, Map(scalar.function, dtype, repeats_last, 3), 0);
        const ScopedIsa baseline(Isa::kBaseline);
        ExpectNear(whole, Map(scalar.function, dtype, repeats_last, 1),
                   dtype == DType::kFloat ? 6e-7 : 2e-15);
      }
    }
  }
}

TEST(VectorLoops, ConvertToTheScalarLoopsBits) {
  using enum DType;
  const auto types = {kHalf, kBfloat16, kFloat, kDouble, kBool, kUint8, kInt8, kInt32, kInt64};
  for (const DType from : types) {
    for (const DType to : types) {
      const Tensor x = Values(from, 0);
      Tensor y = Must(Tensor::Zeros(to, {kCount}));
      ConvertVectorized(from, x.data(), to, y.mutable_data(), kCount);
      EXPECT_TRUE(y.IdenticalTo(Must(Convert(x, to)))) << Str(from, " to ", to);
    }
  }
}

TEST(SpecialFunctions, TablesKeepAFloatsPrecision) {
  std::vector<float> values = {0, 0.5, 1, INFINITY, NAN};
  for (float x = 1e-30f; x < 1e30f; x *= 1.03f) values.insert(values.end(), {x, -x, 1 - x});
  const Tensor x = Tensor::Vector<float>(values), wide = Must(Convert(x, DType::kDouble));
  const auto apply = [](ScalarFunction function, const Tensor& given) {
    Tensor result = Must(given.Clone());
    const Operand in_place{result.data(), 1};
    Must(FindElementLoop(function, given.dtype()))
        .run(&in_place, result.mutable_data(), given.size());
    return Must(Convert(result, DType::kFloat));
  };
  using enum ScalarFunction;
  for (const ScalarFunction function : {kErfinv, kNdtri, kBesselI0, kBesselI0e, kBesselI1,
                                        kBesselI1e, kBesselK0, kBesselK0e, kBesselK1, kBesselK1e}) {
    SCOPED_TRACE(ScalarOpOf(function).name);
    ExpectNear(apply(function, x), apply(function, wide), 3e-7);
  }
}

}  // namespace
}  // namespace grapnel

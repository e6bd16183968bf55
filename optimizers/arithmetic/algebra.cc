// Identities of elementwise arithmetic and logic.
#include <algorithm>
#include <cmath>

#include "ops/math/scalar_op.h"
#include "optimizers/power_of_two.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

bool IsReal(DType dtype) { return IsFloating(dtype) || IsInteger(dtype); }

// The operand beside a constant that is `value` throughout and does not enlarge the result.
Term Beside(Term root, double value) {
  for (int side = 1; side >= (root.Has(kCommutative) ? 0 : 1); --side) {
    const Term constant = root.input(side);
    const Term other = root.input(1 - side);
    if (constant.uniform() == value && BroadcastsInto(constant.shape(), other.shape()))
      return other;
  }
  return {};
}

bool AllSignsAre(Term constant, bool negative) {
  const Tensor* values = constant.constant();
  for (int64_t i = 0; values && i < values->size(); ++i) {
    if (std::signbit(values->DoubleAt(i)) != negative) return false;
  }
  return values != nullptr;
}

// x * 1, x / 1, x ^ 1, x and true.
Outcome DropUnitOperand(Term root, Patch& patch) {
  const Term x = Beside(root, 1);
  GN_MATCH(x, "no operand is a one that leaves the shape alone");
  return patch.Replace(root, x);
}

// x + 0, x - 0, x or false. A float keeps its sign of zero, which a division would show, only
// where -0 is added or +0 subtracted.
template <Numerics kNumerics>
Outcome DropZeroOperand(Term root, Patch& patch) {
  const Term x = Beside(root, 0);
  GN_MATCH(x, "no operand is a zero that leaves the shape alone");
  const Term zero = root.input(0) == x ? root.input(1) : root.input(0);
  GN_MATCH(kNumerics == Numerics::kNeedsFinite || !IsFloating(root.dtype()) ||
               AllSignsAre(zero, !root.Is("Sub"_op)),
           "the sum turns -0 into +0");
  return patch.Replace(root, x);
}

// x * 0 = x - x = 0
Outcome MakeZeros(Term root, Patch& patch) {
  const Term x = root.Is("Mul"_op) ? Beside(root, 0) : root.input(0);
  GN_MATCH(x && (root.Is("Mul"_op) || x == root.input(1)), "the result is not zero");
  return patch.Replace(root, patch.Add("ZerosLike"_op, {x}));
}

// f(f(x)) = x
Outcome CancelInvolution(Term root, Patch& patch) {
  const Term x = root.input(0).If(root.op()).input(0);
  GN_MATCH(x, "the operand is not the same op");
  return patch.Replace(root, x);
}

// f(f(x)) = f(x)
Outcome DropRepeatedOp(Term root, Patch& patch) {
  const Term once = root.input(0).If(root.op());
  GN_MATCH(once, "the operand is not the same op");
  return patch.Replace(root, once);
}

// a + -b = a - b, and a - -b = a + b.
Outcome AbsorbNegation(Term root, Patch& patch) {
  const bool is_sum = !root.Is("Sub"_op);
  for (int side = 1; side >= (is_sum ? 0 : 1); --side) {
    if (const Term b = root.input(side).If("Neg"_op).input(0)) {
      return patch.Replace(root,
                           patch.Add(is_sum ? "Sub"_op : "AddV2"_op, {root.input(1 - side), b}));
    }
  }
  return Decline("no operand is a negation");
}

// -x * c = x * -c
Outcome NegateConstantFactor(Term root, Patch& patch) {
  for (const int side : {0, 1}) {
    const Term x = root.input(side).If("Neg"_op).Sole().input(0);
    const Tensor* factor = root.input(1 - side).constant();
    if (x && factor && IsReal(root.dtype())) {
      return patch.Replace(
          root, patch.Add("Mul"_op, {x, patch.Constant(patch.Compute("Neg"_op, {*factor}))}));
    }
  }
  return Decline("it is not a negation times a constant");
}

Outcome PowerToSquare(Term root, Patch& patch) {
  const Term x = Beside(root, 2);
  GN_MATCH(x, "the exponent is not a two that leaves the shape alone");
  return patch.Replace(root, patch.Add("Square"_op, {x}));
}

Outcome FuseSquaredDifference(Term root, Patch& patch) {
  const Term difference = root.input(0).If("Sub"_op).Sole();
  GN_MATCH(difference, "the operand is not a difference that only this reads");
  GN_MATCH(root.dtype() == DType::kFloat || root.dtype() == DType::kDouble,
           "it is not float32 or float64");
  return patch.Replace(
      root, patch.Add("SquaredDifference"_op, {difference.input(0), difference.input(1)}));
}

// x / 2^k = x * 2^-k. Any other reciprocal is rounded, which could move a later Floor or tie.
Outcome DivisionToMultiplication(Term root, Patch& patch) {
  constexpr int kLargestExponent = 12;  // Normal in every floating type.
  const std::optional<double> divisor = root.input(1).uniform();
  GN_MATCH(IsFloating(root.dtype()) && divisor && IsPowerOfTwo(*divisor) &&
               std::abs(std::ilogb(*divisor) + 1) <= kLargestExponent,
           "the divisor is not a power of two");
  const Value reciprocal =
      patch.Constant(patch.Compute("Reciprocal"_op, {*root.input(1).constant()}));
  return patch.Replace(root, patch.Add("Mul"_op, {root.input(0), reciprocal}));
}

// not(a == b) = a != b. With NaN an ordering and its opposite are both false, so floats stay.
Outcome InvertComparison(Term root, Patch& patch) {
  const Term test = root.input(0).Sole();
  const ScalarOp* comparison = test.As<ScalarOp>();
  GN_MATCH(comparison && comparison->opposite,
           "the operand is not a comparison that only this reads");
  const bool is_equality = comparison->Has(ScalarOp::kCommutes);
  GN_MATCH(is_equality || IsInteger(test.input(0).dtype()), "an operand may be NaN");
  return patch.Replace(root, patch.Add(ScalarOpOf(*comparison->opposite).op,
                                       {test.input(0), test.input(1)}, test.node().attrs));
}

// Whether every value of `from` is one of `to`.
bool IsLossless(DType from, DType to) {
  if (from == DType::kBool) return IsReal(to);
  if (!IsReal(from) || !IsReal(to) || SizeOf(to) <= SizeOf(from)) return false;
  if (IsFloating(to)) return IsFloating(from) || !IsHalfWidth(to);
  return IsInteger(from) && (IsUnsigned(from) || !IsUnsigned(to));
}

// A cast to the same type, or there and back through a wider one.
Outcome DropCast(Term root, Patch& patch) {
  const Term operand = root.input(0);
  if (operand.dtype() == root.dtype()) return patch.Replace(root, operand);
  const Term x = operand.If("Cast"_op).input(0);
  GN_MATCH(x && x.dtype() == root.dtype() && IsLossless(x.dtype(), operand.dtype()),
           "it does not undo a lossless cast");
  return patch.Replace(root, x);
}

Outcome ChooseKnownBranch(Term root, Patch& patch) {
  const std::optional<double> condition = root.input(0).uniform();
  GN_MATCH(condition, "the condition is not one constant throughout");
  const Term chosen = root.input(*condition != 0 ? 1 : 2);
  GN_MATCH(chosen.shape().ProvenEqualTo(root.shape()), "the other operands may enlarge the result");
  return patch.Replace(root, chosen);
}

// (x + c) + d = x + (c + d), and the same for products. This can round a guard away, or overflow.
Outcome MergeConstants(Term root, Patch& patch) {
  GN_MATCH(IsReal(root.dtype()), "it is not real");
  for (const int outer : {0, 1}) {
    const Term inner = root.input(outer).If(root.op()).Sole();
    const Tensor* d = root.input(1 - outer).constant();
    for (int side = 0; side < 2 && d; ++side) {
      const Tensor* c = inner.input(side).constant();
      if (!c || !(BroadcastsInto(c->shape(), d->shape()) || BroadcastsInto(d->shape(), c->shape())))
        continue;
      return patch.Replace(root,
                           patch.Copy(root, {inner.input(1 - side),
                                             patch.Constant(patch.Compute(root.op(), {*c, *d}))}));
    }
  }
  return Decline("it does not combine two constants");
}

// a * x + b * x = (a + b) * x
Outcome HoistCommonFactor(Term root, Patch& patch) {
  const Term left = root.input(0).If("Mul"_op).Sole();
  const Term right = root.input(1).If("Mul"_op).Sole();
  for (const int i : {0, 1}) {
    for (const int j : {0, 1}) {
      if (left.input(i) != right.input(j)) continue;
      return patch.Replace(
          root, patch.Add("Mul"_op, {patch.Copy(root, {left.input(1 - i), right.input(1 - j)}),
                                     left.input(i)}));
    }
  }
  return Decline("its operands are not products with a common factor");
}

}  // namespace

void AddAlgebraRules(Rules& rules) {
  using enum Numerics;
  rules.push_back(
      {"drop_unit_operand", ScalarOpsWith(ScalarOp::kNeutralOne), DropUnitOperand, kExact});
  rules.push_back({"drop_zero_operand", ScalarOpsWith(ScalarOp::kNeutralZero),
                   DropZeroOperand<kExact>, kExact});
  rules.push_back(
      {"cancel_involution", ScalarOpsWith(ScalarOp::kInvolution), CancelInvolution, kExact});
  rules.push_back(
      {"drop_repeated_op", ScalarOpsWith(ScalarOp::kIdempotent), DropRepeatedOp, kExact});
  rules.push_back({"absorb_negation", {"AddV2"_op, "Sub"_op}, AbsorbNegation, kExact});
  rules.push_back({"negate_constant_factor", {"Mul"_op}, NegateConstantFactor, kExact});
  rules.push_back({"power_to_square", {"Pow"_op}, PowerToSquare, kRounding});
  rules.push_back({"fuse_squared_difference", {"Square"_op}, FuseSquaredDifference, kExact});
  rules.push_back({"division_to_multiplication", {"RealDiv"_op}, DivisionToMultiplication, kExact});
  rules.push_back({"invert_comparison", {"LogicalNot"_op}, InvertComparison, kExact});
  rules.push_back({"drop_cast", {"Cast"_op}, DropCast, kExact});
  rules.push_back({"choose_known_branch", {"Select"_op, "SelectV2"_op}, ChooseKnownBranch, kExact});
  rules.push_back({"drop_any_zero_operand",
                   {"AddV2"_op, "Sub"_op, "BiasAdd"_op},
                   DropZeroOperand<kNeedsFinite>,
                   kNeedsFinite});
  rules.push_back({"make_zeros", {"Mul"_op, "Sub"_op}, MakeZeros, kNeedsFinite});
  rules.push_back({"merge_constants", {"AddV2"_op, "Mul"_op}, MergeConstants, kNeedsFinite});
  rules.push_back({"hoist_common_factor", {"AddV2"_op, "Sub"_op}, HoistCommonFactor, kNeedsFinite});
}

}  // namespace grapnel

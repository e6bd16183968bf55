// Float32 elementwise ops that feed only one another become one `_FusedElementwise`, which passes
// over memory once. Where only a sum reads them, they become a `_FusedSum`, which stores nothing.
#include <algorithm>

#include "graph/interfaces/reduction.h"
#include "ops/math/fused_math.h"
#include "ops/math/scalar_op.h"
#include "optimizers/arithmetic/views.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

constexpr char kFused[] = "_FusedElementwise";

bool IsFusible(Term term) {
  // A node that rules may not look into shows no inputs.
  if (term.num_inputs() == 0 || term.dtype() != DType::kFloat) return false;
  if (term.Is("BiasAdd"_op)) return term.attr("data_format"_attr).string() == "NHWC";
  const ScalarOp* scalar = term.As<ScalarOp>();
  if (!scalar) return term.Is(kFused);
  // A step would broadcast operands that the op refuses.
  return scalar->Has(ScalarOp::kChainStep) &&
         (!scalar->form.needs_equal_shapes ||
          term.input(0).shape().ProvenEqualTo(term.input(1).shape()));
}

// Whether `operand` is known to be broadcast, so that fusing it would compute it many times.
bool IsSmallerThan(Term operand, Term root) {
  if (operand.rank() < 0) return false;
  if (operand.shape().num_elements() == 1) return root.shape().num_elements() != 1;
  for (int back = 1; back <= root.rank(); ++back) {
    const bool is_single = back > operand.rank() || operand.shape().dim(-back) == 1;
    if (is_single && root.shape().dim(-back) != 1) return true;
  }
  return false;
}

// While building, input i is numbered ~i and step i is numbered i.
class ProgramBuilder {
 public:
  explicit ProgramBuilder(Patch& patch) : patch_(patch) {}

  int64_t Input(Value value) {
    auto found = std::find(inputs_.begin(), inputs_.end(), value);
    if (found == inputs_.end()) found = inputs_.insert(found, value);
    return ~(found - inputs_.begin());
  }

  // Adds the steps of `term`, in which `inner` is already computed as `inner_number`.
  int64_t Append(Term term, Term inner = {}, int64_t inner_number = 0) {
    Dims numbers;
    for (const Term input : term.inputs())
      numbers.push_back(input == inner ? inner_number : Input(input));
    if (const ScalarOp* scalar = term.As<ScalarOp>()) {
      if (const char* parameter = scalar->form.parameter) {
        numbers.push_back(Input(patch_.Scalar(term.attr(parameter).real(), DType::kFloat)));
      }
      return AddStep({scalar->function, numbers});
    }
    if (term.Is("BiasAdd"_op)) return AddStep({ScalarFunction::kAdd, numbers});
    const StatusOr<ElementProgram> program = ElementProgram::Parse(term.node().attrs);
    is_valid_ &= program.ok();
    for (ElementProgram::Step step : program.value_or(ElementProgram()).steps) {
      for (int64_t& operand : step.operands) operand = numbers[operand];
      numbers.push_back(AddStep(std::move(step)));
    }
    return std::ssize(program_.steps) - 1;
  }

  Outcome Replace(Term root, absl::string_view op = kFused, Attrs attrs = {}) {
    GN_MATCH(is_valid_, "a fused op is malformed");
    for (ElementProgram::Step& step : program_.steps) {
      for (int64_t& number : step.operands) number = number < 0 ? ~number : number + inputs_.size();
    }
    for (const auto& [name, value] : program_.ToAttrs()) attrs.Set(name, value);
    return patch_.Replace(root, patch_.Add(op, inputs_, attrs));
  }

 private:
  int64_t AddStep(ElementProgram::Step step) {
    program_.steps.push_back(std::move(step));
    return std::ssize(program_.steps) - 1;
  }

  Patch& patch_;
  std::vector<Value> inputs_;
  ElementProgram program_;
  bool is_valid_ = true;
};

// Counts a shared input twice, and so errs on the safe side.
bool FitTogether(Term a, Term b) {
  const auto steps = [](Term term) {
    return std::max<size_t>(term.optional_attr("ops"_attr).strings().size(), 1);
  };
  const auto inputs = [](Term term) {
    const ScalarOp* scalar = term.As<ScalarOp>();
    return scalar ? scalar->arity() : term.num_inputs();
  };
  return steps(a) + steps(b) <= ElementProgram::kMaxSteps &&
         inputs(a) + inputs(b) - 1 <= ElementProgram::kMaxInputs;
}

Outcome FuseElementwise(Term root, Patch& patch) {
  GN_MATCH(root.target().has_fused_ops() && IsFusible(root), "not native float32");
  const std::vector<Term> inputs = root.inputs();
  for (const Term inner : inputs) {
    const auto edges = static_cast<int>(std::count(inputs.begin(), inputs.end(), inner));
    if (!IsFusible(inner.Sole(edges)) || IsSmallerThan(inner, root) || !FitTogether(inner, root)) {
      continue;
    }
    ProgramBuilder builder(patch);
    builder.Append(root, inner, builder.Append(inner));
    return builder.Replace(root);
  }
  return Decline("no operand is an elementwise op that only this one reads");
}

Outcome FuseSum(Term root, Patch& patch) {
  // Smaller terms stay in the cache anyway. Short rows leave lanes empty, and few leave threads
  // idle.
  constexpr int64_t kFewestTerms = 32 << 10, kFewestColumns = 64, kFewestRows = 64;
  GN_MATCH(root.target().has_fused_ops() && !root.target().has_gpu(),
           "it is not for grapnel's CPU");
  const Term terms = root.input(0).Sole();
  GN_MATCH(root.As<Reduction>()->adds() && IsFusible(terms),
           "it does not add up an elementwise op that only it reads");
  std::optional<Dims> axes = ReducedAxes(root);
  GN_MATCH(axes && !axes->empty(), "its axes are not known");
  std::ranges::sort(*axes);
  const int64_t count = std::ssize(*axes);
  const bool sums_rows = axes->front() > 0;
  GN_MATCH(std::ranges::adjacent_find(*axes) == axes->end() &&
               (sums_rows ? axes->front() == terms.rank() - count : axes->back() == count - 1),
           "its axes are neither the first nor the last");
  const int64_t split = sums_rows ? axes->front() : count;
  const DimSpan dims = terms.shape().dims();
  GN_PAYS(patch,
          NumElements(dims) >= kFewestTerms &&
              (sums_rows ? NumElements(dims.subspan(split)) >= kFewestColumns
                         : NumElements(dims.first(split)) >= kFewestRows),
          "its sums are not known to be long");
  ProgramBuilder builder(patch);
  builder.Append(terms);
  return builder.Replace(root, "_FusedSum"_op,
                         {{"split_axis", split},
                          {"sums_rows", sums_rows},
                          {"keep_dims", root.attr("keep_dims"_attr).boolean()},
                          {"averages", root.As<Reduction>()->kind == Reduction::kMean}});
}

}  // namespace

void AddElementwiseChainRules(Rules& rules) {
  const OpSet ops = OpSet{"BiasAdd"_op, kFused} | ScalarOpsWith(ScalarOp::kChainStep);
  rules.push_back({"fuse_elementwise", ops, FuseElementwise, Numerics::kRounding, /*stage=*/2});
  rules.push_back(
      {"fuse_sum", OpsImplementing<Reduction>(), FuseSum, Numerics::kRounding, /*stage=*/3});
}

}  // namespace grapnel

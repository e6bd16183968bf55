#include "engine/as_grappler.h"

#include <algorithm>

#include "engine/compile.h"
#include "optimizers/rule.h"

namespace grapnel {
namespace {

constexpr absl::string_view kPasses =
    "pruning,function,common_subgraph_elimination,constfold,arithmetic,dependency";
constexpr absl::string_view kArithmeticRules[] = {
    "drop_unit_operand",       "drop_zero_operand",   "drop_any_zero_operand",
    "cancel_involution",       "power_to_square",     "fuse_squared_difference",
    "invert_comparison",       "drop_cast",           "choose_known_branch",
    "drop_identity_transpose", "drop_same_shape",     "drop_whole_slice",
    "collapse_reshapes",       "drop_single_operand", "drop_trivial_reduction",
    "transpose_into_matmul"};

}  // namespace

Status SimplifyAsGrappler(GrapplerItem& item) {
  GN_ASSIGN_OR_RETURN(PassSettings passes, PassSettings::Parse(kPasses));
  passes.fast_math = true;
  for (const Rule& rule : ArithmeticRules()) {
    if (!std::ranges::count(kArithmeticRules, rule.name)) passes.rules.push_back({rule.name});
  }
  return Compile(item, {.passes = passes}).status();
}

}  // namespace grapnel

#include <algorithm>
#include <mutex>

#include "graph/interfaces/alias.h"
#include "ops/standard_ops.h"
#include "optimizers/passes/narrow_layers.h"
#include "optimizers/passes/passes.h"
#include "optimizers/remap/rules.h"

namespace grapnel {
namespace {

using enum Pass::When;

Status SimplifyArithmetic(PassRun& run) { return run.ApplyRules(ArithmeticRules()); }

Status Remap(PassRun& run) {
  GN_RETURN_IF_ERROR(run.ForEachGraph(DropIdleWaits));
  GN_RETURN_IF_ERROR(run.ApplyRules(RemapRules()));
  return run.OnMainGraph(RestateInputShapes);
}

std::vector<Pass> StandardPasses() {
  std::vector<Pass> passes = {
      {"pruning", "disable_model_pruning", true,
       "Removes unneeded nodes, and ops that only mark gradients", Prune},
      {"implementation_selector", "implementation_selector", true,
       "Calls the implementation of a function that suits its device", SelectImplementations},
      {"function", "function_optimization", true,
       "Inlines calls, and specializes loop bodies and branches", InlineFunctions},
      {"common_subgraph_elimination", "common_subgraph_elimination", true,
       "Merges nodes that compute the same value", EliminateCommonSubgraphs},
      {"debug_stripper", "debug_stripper", false, "Removes assertions, checks and printing",
       StripDebugOps},
      {"constfold", "constant_folding", true,
       "Computes what is known ahead of time, and removes dead branches", FoldConstants},
      {"shape", "shape_optimization", true,
       "Replaces shape arithmetic by what symbolic shapes prove", SimplifyShapes},
      {"auto_mixed_precision", "auto_mixed_precision", false,
       "Runs matmuls in 16 bits: float16 on a GPU, bfloat16 on a CPU", MixPrecision, kFirst},
      {"pin_to_host", "pin_to_host_optimization", false, "Keeps small integer ops off the GPU",
       PinToHost},
      {"arithmetic", "arithmetic_optimization", true,
       "Simplifies algebra, folds scales into weights and merges sibling ops", SimplifyArithmetic},
      {"layout", "layout_optimizer", true,
       "Moves image ops to their device's layout, and cancels the transposes between them",
       OptimizeLayout},
      {"remap", "remapping", true, "Fuses patterns of ops", Remap, kLast},
      {"loop", "loop_optimization", true,
       "Moves work out of loops, and removes unused loop variables", OptimizeLoops},
      {kInt8Pass, "", false, "Multiplies by constant weights in 8-bit integers, on a CPU",
       NarrowLayers, kLast},
      {kBf16Pass, "", false, "Multiplies by constant weights in bfloat16, on a CPU", NarrowLayers,
       kLast},
      {"dependency", "dependency_optimization", true,
       "Removes identities, no-ops and redundant control edges", SimplifyDependencies},
      {"memory", "memory_optimization", true,
       "Orders, recomputes and swaps values to lower a training step's peak memory", OptimizeMemory,
       kLast},
      {"autoparallel", "auto_parallel", false,
       "Replicates a training step, and averages its gradients", AutoParallelize, kLast},
      {"scoped_allocator", "scoped_allocator_optimization", false,
       "Runs independent nodes of one op on one buffer", ShareBuffers, kLast},
      {"placement", "", false, "Spreads the graph over a simulated machine's devices",
       PlaceBySimulation, kLast},
  };
  for (Pass& pass : passes) pass.canonical = true;
  return passes;
}

struct Registry {
  std::mutex mutex;
  std::vector<Pass> passes = StandardPasses();
};

Status CheckNoAliases(const Rules& rules) {
  for (const Rule& rule : rules) {
    for (const std::string& op : rule.ops.names()) {
      const Alias* alias = StandardOps().Find(op)->As<Alias>();
      GN_REQUIRE(!alias || alias->holds, "rule '", rule.name, "': the pass sees every ", op, " as ",
                 alias->canonical);
    }
  }
  return OkStatus();
}

Registry& TheRegistry() {
  static Registry* const registry = new Registry;
  return *registry;
}

}  // namespace

std::vector<Pass> AllPasses() {
  const std::lock_guard lock(TheRegistry().mutex);
  return TheRegistry().passes;
}

Status RegisterPass(Pass pass) {
  GN_REQUIRE(pass.run, "pass '", pass.name, "' has no function");
  GN_REQUIRE(!pass.name.empty() && pass.name.find_first_of(", +-") == std::string::npos, "'",
             pass.name, "' cannot be a pass's name");
  GN_RETURN_IF_ERROR(CheckNames(StandardOps()));
  const std::lock_guard lock(TheRegistry().mutex);
  std::vector<Pass>& passes = TheRegistry().passes;
  if (pass.name == "default" || pass.name == "none" || pass.name == "freeze" ||
      std::ranges::count(passes, pass.name, &Pass::name)) {
    return AlreadyExists("the pass name '", pass.name, "' is taken");
  }
  passes.push_back(std::move(pass));
  return OkStatus();
}

Status RegisterPass(Pass pass, Rules rules) {
  GN_REQUIRE(!pass.run, "pass '", pass.name, "' has both a function and rules");
  Status status = CheckRules(rules, StandardOps());
  if (status.ok() && pass.canonical) status = CheckNoAliases(rules);
  GN_RETURN_IF_ERROR(WithContext(status, "pass '", pass.name, "'"));
  pass.run = [rules = std::move(rules)](PassRun& run) { return run.ApplyRules(rules); };
  return RegisterPass(std::move(pass));
}

}  // namespace grapnel

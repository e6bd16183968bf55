#include "workflows/step_costs.h"

#include "base/deadline.h"
#include "engine/cpu_evaluator.h"
#include "grappler/workload.h"

namespace grapnel::workflows {

StatusOr<std::string> CountWork(const Setup& setup, const GrapplerItem& item, StepCosts& costs) {
  GN_ASSIGN_OR_RETURN(const RequestSample sample, RequestSample::Of(item));
  GrapplerItem largest = item;
  largest.feeds = sample.Largest().feeds;
  const ThreadDeadline deadline(setup.timeout_seconds());
  const CpuEvaluator evaluator(/*threads=*/1);
  GN_ASSIGN_OR_RETURN(const Workload workload, BuildWorkload(largest, {.evaluator = &evaluator}));
  std::string uncounted;
  for (const Workload::Op& op : workload.ops) {
    if (op.node->Has(kInternal)) continue;
    costs.nodes.Add(op.name, 1);
    if (op.work.kind != WorkKind::kNone) costs.flops.Add(op.name, op.runs * op.work.flops);
    if ((op.guesses & kGuessedOp) && op.runs > 0 && uncounted.empty())
      uncounted = Str("node '", op.name, "' (", op.node->op, ")");
  }
  return uncounted;
}

Status RequireKnownWork(const Setup& setup, const ModelSource& model, const std::string& uncounted,
                        Metric metric) {
  const bool is_counted =
      metric == Metric::kFlops || (setup.is_simulated() && metric != Metric::kNodes);
  GN_REQUIRE(uncounted.empty() || !is_counted, model.Name(), ": the work of ", uncounted,
             " is unknown, so no ", NameOf(metric), " budget can be checked");
  return OkStatus();
}

StatusOr<Measurement> TimeStep(const Setup& setup, Cluster& cluster, const GrapplerItem& item,
                               StepCosts& costs) {
  GN_ASSIGN_OR_RETURN(Measurement measurement, setup.MeasureStep(cluster, item));
  costs.micros = costs.bytes = {};
  for (const NodeCost& node : measurement.nodes) {
    costs.micros.Add(node.name, node.micros);
    costs.bytes.Add(node.name, static_cast<double>(node.output_bytes));
  }
  costs.micros.total = measurement.step_micros.estimate;
  costs.bytes.total = static_cast<double>(measurement.peak_memory_bytes);
  return measurement;
}

Culprits FindCulprits(Metric metric, const StepCosts* before, const StepCosts& now) {
  Culprits culprits{.metric = metric};
  if (before) culprits.nodes = GrowthOf(CostOf(*before, metric), CostOf(now, metric));
  culprits.grew = !culprits.nodes.empty();
  if (!culprits.grew) culprits.nodes = GrowthOf({}, CostOf(now, metric));
  return culprits;
}

}  // namespace grapnel::workflows

#include "workflows/sweep.h"

namespace grapnel::workflows {

Status SweepSizes(Setup setup, const std::vector<int64_t>& batches,
                  const std::vector<int64_t>& lengths,
                  const std::function<Status(const BuiltItem&)>& visit) {
  StepOptions& step = setup.scenario().step;
  // A model's warm-up requests have lengths of their own.
  if (!lengths.empty() && step.data.empty()) step.data = "none";
  const std::vector<int64_t> all_lengths = OrOnly(lengths, step.length);
  for (const int64_t batch : OrOnly(batches, step.batch)) {
    for (const int64_t length : all_lengths) {
      step.batch = batch;
      step.length = length;
      GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
      const BuiltItem& built = subject.built;
      GN_REQUIRE(batches.size() <= 1 || built.batch == batch, "`batches`: the step has a batch of ",
                 built.batch, ", which the model or the given inputs fix; in `shapes`, a ? leaves ",
                 "a size open");
      GN_REQUIRE(lengths.size() <= 1 || built.length == length,
                 "`lengths`: no generated input has an open dimension but its batch; in `shapes`, ",
                 "a ? leaves a size open");
      GN_RETURN_IF_ERROR(visit(built));
    }
  }
  return OkStatus();
}

}  // namespace grapnel::workflows

#include "experiments/reference.h"

#include "experiments/nudge.h"

namespace grapnel {
namespace {

// One nudge may by chance leave an element where it was; three pairs hardly do.
constexpr int kMaxNudgedRuns = 6;

bool IsUnsettled(const Comparison& comparison) {
  return comparison.differs() && comparison.may_be_rounding;
}

}  // namespace

StatusOr<Reference> Reference::Record(Recorder& recorder, Feeds feeds, int steps) {
  Reference reference(recorder, std::move(feeds));
  GN_ASSIGN_OR_RETURN(reference.recording_, recorder.Record(reference.feeds_, steps));
  return reference;
}

StatusOr<Comparison> Reference::CompareWith(const Recording& actual, double tolerance) const {
  const Pairing pairing = PairUp(recording_, actual);
  const Sensitivity unknown;
  Comparison all{pairing.difference};
  for (const auto& [want, got] : pairing.pairs) {
    const auto found = sensitivities_.find({want.name, want.step});
    GN_ASSIGN_OR_RETURN(
        const Comparison one,
        Compare(want, got, tolerance, found == sensitivities_.end() ? unknown : found->second));
    all.Merge(one);
  }
  if (recording_.lacks_variables) all.obstacle = "this cluster cannot read variables";
  return all;
}

Status Reference::AddNudgedRun() {
  GrapplerItem item = recorder_->item();
  item.feeds = feeds_;
  GN_ASSIGN_OR_RETURN(item, Nudge(std::move(item), nudged_runs_++));
  GN_ASSIGN_OR_RETURN(Recorder recorder,
                      Recorder::Create(recorder_->factory(), item, recorder_->passes()));
  GN_ASSIGN_OR_RETURN(const Recording nudged, recorder.Record(item.feeds, recording_.steps()));
  for (const auto& [want, moved] : PairUp(recording_, nudged).pairs) {
    GN_RETURN_IF_ERROR(AddSensitivity(want, moved, sensitivities_[{want.name, want.step}]));
  }
  return OkStatus();
}

StatusOr<Comparison> Reference::Repeat(double tolerance) {
  GN_ASSIGN_OR_RETURN(const Recording again, recorder_->Record(feeds_, recording_.steps()));
  return CompareWith(again, tolerance);
}

StatusOr<Comparison> Reference::Judge(Recorder& other, const Feeds& feeds, double tolerance) {
  GN_ASSIGN_OR_RETURN(const Recording actual, other.Record(feeds, recording_.steps()));
  return Judge(actual, tolerance);
}

StatusOr<Comparison> Reference::Judge(const Recording& actual, double tolerance) {
  GN_ASSIGN_OR_RETURN(Comparison result, CompareWith(actual, tolerance));
  if (IsUnsettled(result) && nudged_runs_ == 0) {
    // A graph that differs from itself would seem sensitive enough to excuse anything.
    GN_ASSIGN_OR_RETURN(const Comparison repeated, Repeat(tolerance));
    if (repeated.differs()) return result;
  }
  while (IsUnsettled(result) && nudged_runs_ < kMaxNudgedRuns) {
    GN_RETURN_IF_ERROR(AddNudgedRun());
    GN_ASSIGN_OR_RETURN(result, CompareWith(actual, tolerance));
  }
  return result;
}

}  // namespace grapnel

#include "experiments/recording.h"

#include <algorithm>

#include "base/interrupt.h"

namespace grapnel {
namespace {

// The second step reads what the first wrote; momentum and counters show in full by the third.
constexpr int kStepsWithState = 3;

// The variables that the steps changed, and that the other recording lacks.
std::vector<std::string> ChangedOnlyIn(const Recording& own, const Recording& other) {
  std::vector<std::string> names;
  for (const auto& [name, values] : own.variables) {
    const auto is_as_at_start = [&start = values[0]](const Tensor& value) {
      return value.IdenticalTo(start);
    };
    if (!other.variables.contains(name) && !std::ranges::all_of(values, is_as_at_start))
      names.push_back(name);
  }
  return names;
}

// Gives the actual name of each expected variable, and notes one that has no counterpart.
std::map<std::string, std::string> PairVariables(const Recording& expected, const Recording& actual,
                                                 std::string& difference) {
  std::map<std::string, std::string> names;
  for (const auto& [name, values] : expected.variables) {
    if (actual.variables.contains(name)) names[name] = name;
  }
  std::vector<std::string> others = ChangedOnlyIn(actual, expected);
  for (const std::string& name : ChangedOnlyIn(expected, actual)) {
    const Tensor& value = expected.variables.at(name).back();
    const auto other = std::ranges::find_if(others, [&](const std::string& candidate) {
      const Tensor& its = actual.variables.at(candidate).back();
      return its.dtype() == value.dtype() && its.shape() == value.shape();
    });
    if (other == others.end()) {
      difference = Str("variable '", name, "' is no longer written");
      return names;
    }
    names[name] = *other;
    others.erase(other);
  }
  if (!others.empty()) difference = Str("variable '", others[0], "' is written, where it was not");
  return names;
}

}  // namespace

StatusOr<Recorder> Recorder::Create(const ClusterFactory& factory, GrapplerItem item,
                                    PassSettings passes) {
  Recorder recorder(factory, std::move(item), std::move(passes));
  GN_ASSIGN_OR_RETURN(recorder.state_, FindStepState(recorder.item_));
  GN_ASSIGN_OR_RETURN(recorder.reader_,
                      VariableReader::Create(recorder.state_.written, recorder.item_.module.graph));
  return recorder;
}

int Recorder::steps_needed() const { return state_.is_changed ? kStepsWithState : 1; }

Status Recorder::Prepare(const Feeds& feeds) {
  const auto shape_of = [](const Feed& feed) { return feed.value.shape(); };
  // A cluster that has met other shapes would use its plan for open ones.
  has_met_other_shapes_ |= !std::ranges::equal(feeds, item_.feeds, {}, shape_of, shape_of);
  if (!passes_.passes.empty() && has_met_other_shapes_ && !keeps_plans_) cluster_.reset();
  item_.feeds = feeds;
  if (cluster_) return cluster_->Refeed(item_.module, feeds, item_.fetches);
  has_met_other_shapes_ = false;
  GN_ASSIGN_OR_RETURN(cluster_, StartCluster(*factory_, item_, passes_));
  report_ = cluster_->optimize_report();
  return OkStatus();
}

Status Recorder::ReadVariables(Recording& recording) {
  const StatusOr<std::map<std::string, Tensor>> values = reader_.Read(*cluster_);
  recording.lacks_variables = absl::IsUnimplemented(values.status());
  if (recording.lacks_variables) return OkStatus();
  GN_RETURN_IF_ERROR(values.status());
  for (const auto& [name, value] : *values) recording.variables[name].push_back(value);
  return OkStatus();
}

Status Recorder::Run(const Feeds& feeds, int steps, Recording& recording) {
  GN_RETURN_IF_ERROR(Prepare(feeds));
  GN_RETURN_IF_ERROR(ReadVariables(recording));
  while (recording.steps() < steps) {
    GN_ASSIGN_OR_RETURN(StepResult step, cluster_->Step(nullptr));
    GN_RETURN_IF_ERROR(ReadVariables(recording));
    recording.outputs.push_back(std::move(step.outputs));
  }
  return OkStatus();
}

StatusOr<Recording> Recorder::Record(const Feeds& feeds, int steps) {
  Recording recording{.fetches = item_.fetches};
  recording.failure = Run(feeds, steps, recording);
  if (!state_.repeats) cluster_.reset();
  GN_RETURN_IF_ERROR(CheckInterrupt());
  return recording;
}

Pairing PairUp(const Recording& expected, const Recording& actual) {
  Pairing pairing;
  if (actual.steps() < expected.steps()) {
    pairing.difference = Str("step ", actual.steps() + 1, " fails: ", actual.failure.message());
    return pairing;
  }
  const std::map<std::string, std::string> variables =
      PairVariables(expected, actual, pairing.difference);
  for (int step = 0; step <= expected.steps(); ++step) {
    if (step > 0) {
      const std::vector<Tensor>& want = expected.outputs[step - 1];
      const std::vector<Tensor>& got = actual.outputs[step - 1];
      if (want.size() != got.size())
        return {.difference = Str("there are ", got.size(), " outputs, not ", want.size())};
      for (size_t i = 0; i < want.size(); ++i) {
        const std::string name = Str("output '", expected.fetches[i], "'");
        pairing.pairs.push_back({{name, want[i], {}, step}, {name, got[i], {}, step}});
      }
    }
    for (const auto& [own, other] : variables) {
      const auto observe = [step, name = Str("variable '", own, "'")](const auto& values) {
        return Observation{name, values[step], step > 0 ? values[0] : Tensor(), step};
      };
      pairing.pairs.emplace_back(observe(expected.variables.at(own)),
                                 observe(actual.variables.at(other)));
    }
  }
  return pairing;
}

}  // namespace grapnel

#include "experiments/tune_candidates.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

namespace grapnel {
namespace {

// Of the step's time. An A/B test resolves about a percent.
constexpr double kLeastShare = 0.02;
constexpr double kLeastGain = 0.005;
// What a rule that is held back might save of its sites' time.
constexpr double kHopedGain = 0.1;
// With more like sites, a spec that lists them is too long to use.
constexpr size_t kMostListedSites = 64;

absl::string_view ScopeOf(absl::string_view node) {
  const size_t slash = node.rfind('/');
  return node.substr(0, slash == absl::string_view::npos ? 0 : slash);
}

// The time under each site's name scope. A rewrite or a runtime's fusion moves time between the
// nodes of a layer, so a site's own node says little.
class ScopeTimes {
 public:
  ScopeTimes(const std::set<RuleSite>& sites, const std::vector<NodeCost>& nodes) {
    for (const RuleSite& site : sites) micros_[ScopeOf(site.node)] = 0;
    for (const NodeCost& node : nodes) {
      micros_[""] += node.micros;
      // A trace may put its calls' names in front of a site's.
      for (absl::string_view name = node.name; !ScopeOf(name).empty();
           name.remove_prefix(name.find('/') + 1)) {
        for (absl::string_view scope = ScopeOf(name); !scope.empty(); scope = ScopeOf(scope)) {
          if (const auto found = micros_.find(scope); found != micros_.end()) {
            found->second += node.micros;
          }
        }
      }
    }
  }

  double total() const { return Of({""}); }

  double Of(const std::set<absl::string_view>& scopes) const {
    double sum = 0;
    for (const absl::string_view scope : scopes) {
      bool is_counted = false;
      for (absl::string_view outer = scope; !outer.empty() && !is_counted;) {
        outer = ScopeOf(outer);
        is_counted = scopes.contains(outer);
      }
      if (const auto found = micros_.find(scope); !is_counted && found != micros_.end()) {
        sum += found->second;
      }
    }
    return sum;
  }

 private:
  absl::flat_hash_map<absl::string_view, double> micros_;
};

using Nodes = std::vector<std::string>;

std::string WithoutNumbers(std::string name) {
  std::erase_if(name, [](char c) { return absl::ascii_isdigit(c) || c == '_'; });
  return name;
}

// The shortest ends of their names that cover `chosen`, and no other of `all`.
std::string SpecOfSites(RuleChoice choice, const Nodes& chosen, const Nodes& all) {
  std::set<std::string> words;
  for (const std::string& node : chosen) {
    const auto is_wrongly_covered = [&](const std::string& other) {
      return choice.Covers(choice.rule, other) && !std::ranges::count(chosen, other);
    };
    absl::string_view rest = node;
    do {
      rest = ScopeOf(rest);
      choice.site = node.substr(rest.empty() ? 0 : rest.size() + 1);
    } while (!rest.empty() && std::ranges::any_of(all, is_wrongly_covered));
    words.insert(choice.ToString());
  }
  return absl::StrJoin(words, ",");
}

struct Candidate {
  std::string spec;
  double gain = 0;  // As the traces suggest, in shares of the step's time.
};

class RuleCandidates {
 public:
  explicit RuleCandidates(const TuneEvidence& evidence)
      : plain_(evidence.sites, evidence.plain), rewritten_(evidence.sites, evidence.rewritten) {
    std::map<std::string, Nodes> by_rule;
    std::map<std::pair<std::string, bool>, Nodes> by_change;
    for (const RuleSite& site : evidence.sites) {
      by_rule[site.rule].push_back(site.node);
      by_change[{site.rule, !site.applied}].push_back(site.node);
    }
    for (const auto& [change, nodes] : by_change) {
      AddRule({.rule = change.first, .on = change.second}, nodes, by_rule[change.first]);
    }
    std::ranges::stable_sort(candidates_, std::greater(), &Candidate::gain);
  }

  const std::vector<Candidate>& candidates() const { return candidates_; }

 private:
  // Absent where the sites take too little time.
  std::optional<double> GainOf(bool turns_on, const Nodes& nodes) const {
    if (rewritten_.total() == 0) return 0;  // Without a trace, anything is worth a try.
    std::set<absl::string_view> scopes;
    for (const std::string& node : nodes) scopes.insert(ScopeOf(node));
    const double now = rewritten_.Of(scopes);
    if (now < kLeastShare * rewritten_.total()) return std::nullopt;
    return (turns_on ? kHopedGain * now : now - plain_.Of(scopes)) / rewritten_.total();
  }

  void AddRule(const RuleChoice& choice, const Nodes& nodes, const Nodes& all) {
    const std::optional<double> gain = GainOf(choice.on, nodes);
    if (!gain) return;
    candidates_.push_back({choice.ToString(), *gain});
    std::map<std::string, Nodes> groups;
    for (const std::string& node : nodes) groups[WithoutNumbers(node)].push_back(node);
    if (groups.size() == 1) return;
    for (const auto& [pattern, group] : groups) {
      const double part = GainOf(choice.on, group).value_or(0);
      if (part >= kLeastGain && group.size() <= kMostListedSites) {
        candidates_.push_back({SpecOfSites(choice, group, all), part});
      }
    }
  }

  const ScopeTimes plain_;
  const ScopeTimes rewritten_;
  std::vector<Candidate> candidates_;
};

std::vector<std::string> PassToggles(const PassSettings& settings) {
  constexpr absl::string_view kChangeMeaning[] = {
      "autoparallel", "auto_mixed_precision", "bf16", "debug_stripper", "int8", "placement"};
  std::vector<std::string> toggles;
  for (const Pass& pass : AllPasses()) {
    const bool is_on = settings.Has(pass.name);
    if (is_on || std::ranges::count(kChangeMeaning, pass.name) == 0)
      toggles.push_back((is_on ? "-" : "+") + pass.name);
  }
  return toggles;
}

}  // namespace

std::vector<std::string> TuneCandidates(const PassSettings& start, const TuneEvidence& evidence) {
  std::vector<std::string> specs, unlikely;
  const RuleCandidates rules(evidence);
  for (const auto& [spec, gain] : rules.candidates()) {
    (gain >= kLeastGain ? specs : unlikely).push_back(spec);
  }
  std::ranges::move(PassToggles(start), std::back_inserter(specs));
  std::ranges::move(unlikely, std::back_inserter(specs));
  return specs;
}

}  // namespace grapnel

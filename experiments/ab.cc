#include "experiments/ab.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/clock.h"
#include "experiments/input_variants.h"
#include "experiments/reference.h"

namespace grapnel {
namespace {

constexpr int kMinRounds = 6;
constexpr int kMaxRounds = 60;
constexpr double kRoundMicros = 200'000;
// A side runs this long before the other takes over, so that it is timed with warm caches.
constexpr double kTurnMicros = 5'000;
// Two builds of one graph differ by about this much for reasons that no round resamples, such as
// where the code lies. Every interval includes it.
constexpr double kResolution = 0.01;
constexpr double kLeastMicros = 1e-3;

class AbTest {
 public:
  AbTest(const ClusterFactory& factory, const Variant& a, const Variant& b,
         const AbOptions& options)
      : factory_(factory),
        options_(options),
        items_{a.item, b.item},
        passes_{a.passes, b.passes},
        generated_feeds_{a.generated_feeds, b.generated_feeds} {
    for (GrapplerItem& item : items_) SeedRandomOps(item.module);
  }

  StatusOr<AbResult> Run() {
    const int64_t start = NowNanos();
    GN_RETURN_IF_ERROR(CompareResults());
    Interval ratio;
    do {
      GN_RETURN_IF_ERROR(RunRound());
      ratio = MeanInterval(log_ratios_);
    } while (!IsSettled(ratio, SecondsSince(start)));

    const double reach = std::hypot(ratio.high - ratio.estimate, kResolution);
    result_.speedup = {std::exp(ratio.estimate), std::exp(ratio.estimate - reach),
                       std::exp(ratio.estimate + reach)};
    if (result_.speedup.low > 1) result_.verdict = Verdict::kFaster;
    if (result_.speedup.high < 1) result_.verdict = Verdict::kSlower;
    result_.a_micros = Median(times_[0]);
    result_.b_micros = Median(times_[1]);
    result_.steps = static_cast<int>(times_[0].size());
    return result_;
  }

 private:
  // The rounds that a fixed number of steps is spread over. An interval needs two.
  int FixedRounds() const { return std::clamp(options_.steps, 2, kMinRounds); }

  bool IsSettled(const Interval& ratio, double seconds) const {
    const int rounds = result_.rounds;
    if (options_.steps > 0) return rounds >= FixedRounds();
    if (rounds < kMinRounds) return rounds >= 4 && seconds > 2 * options_.budget_seconds;
    const double reach = ratio.high - ratio.estimate;
    return reach < kResolution || std::abs(ratio.estimate) > 6 * reach || rounds >= kMaxRounds ||
           seconds > options_.budget_seconds;
  }

  Status CompareResults() {
    if (options_.progress) options_.progress("comparing results");
    GN_ASSIGN_OR_RETURN(Recorder a, Recorder::Create(factory_, items_[0], passes_[0]));
    GN_ASSIGN_OR_RETURN(Recorder b, Recorder::Create(factory_, items_[1], passes_[1]));
    const int steps = std::max(a.steps_needed(), b.steps_needed());
    for (const InputVariant& variant : InputVariants()) {
      if (variant.kind != InputVariant::Kind::kOrdinary) continue;
      GN_ASSIGN_OR_RETURN(const auto a_feeds, variant.Apply(items_[0], generated_feeds_[0]));
      GN_ASSIGN_OR_RETURN(const auto b_feeds, variant.Apply(items_[1], generated_feeds_[1]));
      if (!a_feeds || !b_feeds) continue;
      const bool is_as_given = !variant.change;
      GN_ASSIGN_OR_RETURN(Reference reference, Reference::Record(a, *a_feeds, steps));
      if (is_as_given) GN_RETURN_IF_ERROR(reference.status());
      if (!reference.status().ok()) continue;
      if (reference.recording().outputs[0].empty()) {
        result_.outputs.obstacle = "a simulation computes no outputs";
        break;
      }
      GN_ASSIGN_OR_RETURN(Comparison one, reference.Judge(b, *b_feeds, options_.tolerance));
      if (one.differs() && !is_as_given) one.difference += Str(" (inputs ", variant.name, ")");
      result_.outputs.Merge(one);
      if (one.differs()) break;
    }
    return OkStatus();
  }

  Status RunRound() {
    if (options_.progress) options_.progress(Str("round ", result_.rounds + 1));
    std::array<std::unique_ptr<Cluster>, 2> clusters;
    double pair_micros = kLeastMicros;
    for (const int side : {result_.rounds % 2, 1 - result_.rounds % 2}) {
      GN_ASSIGN_OR_RETURN(clusters[side], StartCluster(factory_, items_[side], passes_[side]));
      GN_ASSIGN_OR_RETURN(StepResult step, clusters[side]->Step(nullptr));
      for (int i = 0; i < options_.warmup_steps; ++i) {
        GN_ASSIGN_OR_RETURN(step, clusters[side]->Step(nullptr));
      }
      pair_micros += step.micros;
    }

    int turn_steps = static_cast<int>(std::clamp(2 * kTurnMicros / pair_micros, 1.0, 200.0));
    int turns =
        2 * static_cast<int>(std::clamp(kRoundMicros / (2 * turn_steps * pair_micros), 2.0, 20.0));
    if (options_.steps > 0) {
      turn_steps = 1;
      turns = std::max((options_.steps + FixedRounds() - 1 - result_.rounds) / FixedRounds(), 1);
    }
    std::vector<double> turn_ratios;
    for (int turn = 0; turn < turns; ++turn) {
      std::array<double, 2> micros;
      const int first = (turn + result_.rounds) % 2;
      for (const int side : {first, 1 - first}) {
        GN_ASSIGN_OR_RETURN(micros[side], RunTurn(*clusters[side], turn_steps, times_[side]));
      }
      turn_ratios.push_back(std::log(micros[0] / micros[1]));
    }
    log_ratios_.push_back(Median(std::move(turn_ratios)));
    ++result_.rounds;
    return OkStatus();
  }

  // Gives the median step, and adds each to `all`.
  static StatusOr<double> RunTurn(Cluster& cluster, int steps, std::vector<double>& all) {
    for (int i = 0; i < steps; ++i) {
      GN_ASSIGN_OR_RETURN(const StepResult step, cluster.Step(nullptr));
      all.push_back(std::max(step.micros, kLeastMicros));
    }
    return Median({all.end() - steps, all.end()});
  }

  const ClusterFactory& factory_;
  const AbOptions& options_;
  std::array<GrapplerItem, 2> items_;
  std::array<PassSettings, 2> passes_;
  std::array<std::vector<std::string>, 2> generated_feeds_;
  std::array<std::vector<double>, 2> times_;
  std::vector<double> log_ratios_;  // One for each round.
  AbResult result_;
};

}  // namespace

absl::string_view NameOf(Verdict verdict) {
  if (verdict == Verdict::kNoDifference) return "no_difference";
  return verdict == Verdict::kFaster ? "faster" : "slower";
}

StatusOr<AbResult> RunAbTest(const ClusterFactory& factory, const Variant& a, const Variant& b,
                             const AbOptions& options) {
  return AbTest(factory, a, b, options).Run();
}

StatusOr<std::vector<PassPrice>> PriceEachPass(const ClusterFactory& factory,
                                               const Variant& variant, const AbOptions& options,
                                               std::optional<double> limit_seconds) {
  const int64_t start = NowNanos();
  GN_ASSIGN_OR_RETURN(std::unique_ptr<Cluster> cluster,
                      StartCluster(factory, variant.item, variant.passes));
  const OptimizeReport report = cluster->optimize_report();
  cluster.reset();

  std::vector<PassPrice> prices;
  for (const std::string& pass : variant.passes.passes) {
    PassPrice& price = prices.emplace_back(PassPrice{pass});
    for (const PassReport& ran : report.passes) {
      for (const auto& [rule, count] : ran.rewrites) price.rewrites += ran.name == pass ? count : 0;
    }
  }
  std::vector<PassPrice*> by_rewrites;
  for (PassPrice& price : prices) by_rewrites.push_back(&price);
  std::ranges::stable_sort(by_rewrites, std::greater(), &PassPrice::rewrites);
  for (PassPrice* price : by_rewrites) {
    if (price->rewrites == 0 || (limit_seconds && SecondsSince(start) > *limit_seconds)) break;
    const std::string& pass = price->pass;
    Variant without = variant;
    std::erase(without.passes.passes, pass);
    AbOptions one = options;
    one.budget_seconds /= 4;
    if (options.progress)
      one.progress = [&](const std::string& activity) {
        options.progress(Str(pass, ", ", activity));
      };
    GN_ASSIGN_OR_RETURN(price->result, RunAbTest(factory, without, variant, one));
  }
  return prices;
}

}  // namespace grapnel

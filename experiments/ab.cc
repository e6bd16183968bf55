#include "experiments/ab.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <map>
#include <thread>

#include "base/clock.h"
#include "base/interrupt.h"
#include "experiments/input_variants.h"
#include "experiments/precision.h"
#include "experiments/reference.h"
#include "experiments/request_comparison.h"
#include "grappler/request_set.h"
#include "optimizers/passes/narrow_layers.h"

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
// The same where every round has the same two sessions, whose memory then lies where it does.
constexpr double kResolutionOfKeptSessions = 0.02;
// Idle threads spin for a while before they sleep, on the cores that the other side's threads need.
constexpr std::chrono::milliseconds kSpinningTime(5);
constexpr double kLeastMicros = 1e-3;
constexpr int64_t kFewestRequests = 4;  // That are timed, however slow the model.

using TimesOfSides = std::array<std::vector<double>, 2>;

// Two recorders of one graph then draw alike. Seeds that are set stay.
StatusOr<Recorder> SeededRecorder(const ClusterFactory& factory, const Variant& side) {
  GrapplerItem item = side.item;
  SeedRandomOps(item.module);
  return Recorder::Create(side.factory ? side.factory : factory, std::move(item), side.passes);
}

class AbTest {
 public:
  AbTest(const ClusterFactory& factory, const Variant& a, const Variant& b,
         const AbOptions& options)
      : factories_{a.factory ? a.factory : factory, b.factory ? b.factory : factory},
        options_(options),
        items_{a.item, b.item},
        passes_{a.passes, b.passes},
        generated_feeds_{a.generated_feeds, b.generated_feeds} {
    for (GrapplerItem& item : items_) SeedRandomOps(item.module);
  }

  StatusOr<AbResult> Run() {
    start_nanos_ = NowNanos();
    GN_RETURN_IF_ERROR(JudgeResults());
    Interval ratio;
    do {
      GN_RETURN_IF_ERROR(RunRound());
      ratio = MeanInterval(log_ratios_);
    } while (!IsSettled(ratio, SecondsSince(start_nanos_)));

    const double reach = std::hypot(ratio.high - ratio.estimate,
                                    keeps_sessions_ ? kResolutionOfKeptSessions : kResolution);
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

  Status JudgeResults() {
    if (options_.progress) options_.progress("comparing results");
    const Variant b{items_[1], passes_[1], generated_feeds_[1], factories_[1]};
    const auto against = [&](const ClusterFactory& factory) {
      return CompareResults(factory, {items_[0], passes_[0], generated_feeds_[0]}, b,
                            options_.tolerance, options_.budget_seconds, options_.progress);
    };
    GN_ASSIGN_OR_RETURN(result_.outputs, against(factories_[0]));
    if (!result_.outputs.differs() || !options_.reference) return OkStatus();
    const StatusOr<Comparison> again = against(options_.reference);
    if (again.ok() && again->match()) {
      result_.fault_of_a = std::exchange(result_.outputs, *again).difference;
    }
    return CheckInterrupt();
  }

  Status StartSides() {
    clusters_ = {};
    const int64_t start = NowNanos();
    pair_micros_ = kLeastMicros;
    for (const int side : {result_.rounds % 2, 1 - result_.rounds % 2}) {
      GN_ASSIGN_OR_RETURN(clusters_[side],
                          StartCluster(factories_[side], items_[side], passes_[side]));
      GN_ASSIGN_OR_RETURN(const std::vector<double> micros,
                          clusters_[side]->TimeSteps(1 + options_.warmup_steps));
      pair_micros_ += micros.back();
    }
    result_.a_runtime = clusters_[0]->runtime();
    result_.b_runtime = clusters_[1]->runtime();
    if (items_[0].requests) GN_RETURN_IF_ERROR(StartRequests());
    if (options_.most_start_seconds && SecondsSince(start) > *options_.most_start_seconds) {
      keeps_sessions_ = true;
      start_nanos_ = NowNanos();  // Or the starts would leave no time for steps.
    }
    return OkStatus();
  }

  // As many as each round has the steps or the time for.
  StatusOr<RequestSample> ChooseRequests() {
    GN_ASSIGN_OR_RETURN(const RequestSample all, RequestSample::Of(items_[0]));
    if (IsPredicting(*clusters_[0])) return all.ForPrediction();
    if (options_.steps > 0) return all.Thinned(options_.steps);
    GN_ASSIGN_OR_RETURN(const double a_micros, ProbeStepMicros(*clusters_[0], items_[0], all));
    GN_ASSIGN_OR_RETURN(const RequestSample middling, all.Thinned(1).SameOf(items_[1]));
    GN_ASSIGN_OR_RETURN(const double b_micros, ProbeStepMicros(*clusters_[1], items_[1], middling));
    request_pair_micros_ = a_micros + b_micros;
    const int passes = kMinRounds * (1 + options_.warmup_steps);
    const double count = options_.budget_seconds * 1e6 / (passes * request_pair_micros_);
    return all.Thinned(std::max(static_cast<int64_t>(std::min(count, 1e9)), kFewestRequests));
  }

  Status StartRequests() {
    if (!result_.requests) {
      GN_ASSIGN_OR_RETURN(samples_[0], ChooseRequests());
      GN_ASSIGN_OR_RETURN(samples_[1], items_[1].requests == items_[0].requests
                                           ? samples_[0]
                                           : samples_[0].SameOf(items_[1]));
      result_.requests = samples_[0].Use();
    }
    if (!CyclesRequests() || IsPredicting(*clusters_[0])) return OkStatus();
    for (const int side : {0, 1}) {
      GN_RETURN_IF_ERROR(WarmUpShapes(*clusters_[side], items_[side], samples_[side],
                                      std::max(options_.warmup_steps, 1)));
    }
    return OkStatus();
  }

  bool CyclesRequests() const { return result_.requests && result_.requests->total > 1; }

  // This round's share of a fixed number of steps.
  int FixedSteps() const {
    return std::max((options_.steps + FixedRounds() - 1 - result_.rounds) / FixedRounds(), 1);
  }

  static int TurnSteps(double pair_micros) {
    return static_cast<int>(std::clamp(2 * kTurnMicros / pair_micros, 1.0, 200.0));
  }

  // In the order in which they take this turn.
  std::array<int, 2> SidesOf(int64_t turn) const {
    const int first = static_cast<int>((turn + result_.rounds) % 2);
    return {first, 1 - first};
  }

  void LetOtherSideSleep() const {
    if (result_.a_runtime != result_.b_runtime) std::this_thread::sleep_for(kSpinningTime);
  }

  Status RunRound() {
    if (options_.progress) options_.progress(Str("round ", result_.rounds + 1));
    if (!keeps_sessions_) GN_RETURN_IF_ERROR(StartSides());
    GN_ASSIGN_OR_RETURN(const double log_ratio,
                        CyclesRequests() ? TimeOnRequests() : TimeOnFeeds());
    log_ratios_.push_back(log_ratio);
    ++result_.rounds;
    return OkStatus();
  }

  // The ratio is of the requests' total time, so that a long request counts for what it costs.
  StatusOr<double> TimeOnRequests() {
    const int64_t size = samples_[0].size();
    int64_t steps = size, turn_steps = size;
    if (IsPredicting(*clusters_[0])) {
      if (!log_ratios_.empty()) return log_ratios_.back();  // It would not vary.
    } else if (options_.steps > 0) {
      steps = FixedSteps();
      turn_steps = 1;
    } else {
      const double passes = kRoundMicros / (static_cast<double>(size) * request_pair_micros_);
      steps *= static_cast<int64_t>(std::clamp(passes, 1.0, 20.0));
      turn_steps = TurnSteps(request_pair_micros_);
    }
    std::map<int64_t, TimesOfSides> by_request;
    for (int64_t turn = 0; turn * turn_steps < steps; ++turn) {
      const int64_t first = std::ssize(times_[0]);
      const int64_t count = std::min(turn_steps, steps - turn * turn_steps);
      for (const int side : SidesOf(turn)) {
        LetOtherSideSleep();
        GN_ASSIGN_OR_RETURN(
            const std::vector<double> micros,
            TimeRequests(*clusters_[side], items_[side], samples_[side], first, count));
        for (int64_t i = 0; i < count; ++i) {
          times_[side].push_back(std::max(micros[i], kLeastMicros));
          by_request[(first + i) % size][side].push_back(times_[side].back());
        }
      }
    }
    if (!IsPredicting(*clusters_[0])) GN_RETURN_IF_ERROR(RetimeOutliers(by_request));
    std::array<double, 2> totals = {};
    for (const auto& [position, times] : by_request) {
      for (const int side : {0, 1}) totals[side] += Median(times[side]);
    }
    return std::log(totals[0] / totals[1]);
  }

  // One stall would decide a total, as where a server compiles a plan within a step. A request that
  // stands out, and has too few steps for a median, gets more. A real difference shows again.
  Status RetimeOutliers(std::map<int64_t, TimesOfSides>& by_request) {
    constexpr int64_t kEnoughSteps = 3;
    constexpr double kOutlyingFactor = 2;
    const auto log_ratio = [](const TimesOfSides& times) {
      return std::log(Median(times[0]) / Median(times[1]));
    };
    std::vector<double> log_ratios;
    for (const auto& [position, times] : by_request) log_ratios.push_back(log_ratio(times));
    const double usual = Median(std::move(log_ratios));
    for (auto& [position, times] : by_request) {
      if (std::abs(log_ratio(times) - usual) < std::log(kOutlyingFactor)) continue;
      while (std::ssize(times[0]) < kEnoughSteps) {
        for (const int side : SidesOf(std::ssize(times[0]))) {
          LetOtherSideSleep();
          GN_ASSIGN_OR_RETURN(
              const std::vector<double> micros,
              TimeRequests(*clusters_[side], items_[side], samples_[side], position, 1));
          times[side].push_back(std::max(micros[0], kLeastMicros));
        }
      }
    }
    return OkStatus();
  }

  StatusOr<double> TimeOnFeeds() {
    int turn_steps = TurnSteps(pair_micros_);
    int turns =
        2 * static_cast<int>(std::clamp(kRoundMicros / (2 * turn_steps * pair_micros_), 2.0, 20.0));
    if (options_.steps > 0) {
      turn_steps = 1;
      turns = FixedSteps();
    }
    std::vector<double> turn_ratios;
    for (int turn = 0; turn < turns; ++turn) {
      std::array<double, 2> micros;
      for (const int side : SidesOf(turn)) {
        LetOtherSideSleep();
        GN_ASSIGN_OR_RETURN(micros[side], RunTurn(*clusters_[side], turn_steps, times_[side]));
      }
      turn_ratios.push_back(std::log(micros[0] / micros[1]));
    }
    return Median(std::move(turn_ratios));
  }

  // Gives the median step, and adds each to `all`.
  static StatusOr<double> RunTurn(Cluster& cluster, int steps, std::vector<double>& all) {
    GN_ASSIGN_OR_RETURN(const std::vector<double> times, cluster.TimeSteps(steps));
    for (const double micros : times) all.push_back(std::max(micros, kLeastMicros));
    return Median({all.end() - steps, all.end()});
  }

  const std::array<ClusterFactory, 2> factories_;
  const AbOptions& options_;
  std::array<GrapplerItem, 2> items_;
  std::array<PassSettings, 2> passes_;
  std::array<std::vector<std::string>, 2> generated_feeds_;
  TimesOfSides times_;
  std::vector<double> log_ratios_;  // One for each round.
  std::array<std::unique_ptr<Cluster>, 2> clusters_;
  double pair_micros_ = 0;  // A step of each.
  std::array<RequestSample, 2> samples_;
  double request_pair_micros_ = 0;  // The same on a request of middling size.
  bool keeps_sessions_ = false;
  int64_t start_nanos_ = 0;
  AbResult result_;
};

}  // namespace

absl::string_view NameOf(Verdict verdict) {
  if (verdict == Verdict::kNoDifference) return "no_difference";
  return verdict == Verdict::kFaster ? "faster" : "slower";
}

StatusOr<Comparison> CompareResults(const ClusterFactory& factory, const Variant& a,
                                    const Variant& b, double tolerance, double seconds,
                                    const Progress& progress) {
  GN_ASSIGN_OR_RETURN(Recorder first, SeededRecorder(factory, a));
  GN_ASSIGN_OR_RETURN(Recorder second, SeededRecorder(factory, b));
  for (const PassSettings* passes : {&b.passes, &a.passes}) {
    if (!NarrowPassOf(*passes)) continue;
    return CompareWithin(MaxErrorOf(*passes), {first, a.item}, {second, b.item}, seconds, progress);
  }
  const int steps = std::max(first.steps_needed(), second.steps_needed());
  Comparison outputs;
  const bool has_requests = a.item.requests || b.item.requests;
  if (has_requests) {
    GN_ASSIGN_OR_RETURN(
        const RequestComparison found,
        CompareOnRequests({first, a.item}, {second, b.item}, {tolerance, seconds, progress}));
    outputs = found.outputs;
    if (outputs.differs()) return outputs;
  }
  for (const InputVariant& variant : InputVariants()) {
    const bool is_as_given = !variant.change;
    if (variant.kind != InputVariant::Kind::kOrdinary || (is_as_given && has_requests)) continue;
    GN_ASSIGN_OR_RETURN(const auto a_feeds, variant.Apply(a.item, a.generated_feeds));
    GN_ASSIGN_OR_RETURN(const auto b_feeds, variant.Apply(b.item, b.generated_feeds));
    if (!a_feeds || !b_feeds) continue;
    GN_ASSIGN_OR_RETURN(Reference reference, Reference::Record(first, *a_feeds, steps));
    if (is_as_given) GN_RETURN_IF_ERROR(reference.status());
    if (!reference.status().ok()) continue;
    if (reference.recording().outputs[0].empty()) {
      outputs.obstacle = "a simulation computes no outputs";
      break;
    }
    GN_ASSIGN_OR_RETURN(Comparison one, reference.Judge(second, *b_feeds, tolerance));
    if (one.differs() && !is_as_given) one.difference += Str(" (inputs ", variant.name, ")");
    outputs.Merge(one);
    if (one.differs()) break;
  }
  return outputs;
}

StatusOr<AbResult> RunAbTest(const ClusterFactory& factory, const Variant& a, const Variant& b,
                             const AbOptions& options) {
  return AbTest(factory, a, b, options).Run();
}

StatusOr<std::vector<PassPrice>> PriceEachPass(const ClusterFactory& factory,
                                               const Variant& variant, const AbOptions& options,
                                               std::optional<double> limit_seconds) {
  const int64_t start = NowNanos();
  GN_ASSIGN_OR_RETURN(
      std::unique_ptr<Cluster> cluster,
      StartCluster(variant.factory ? variant.factory : factory, variant.item, variant.passes));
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

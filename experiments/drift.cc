#include "experiments/drift.h"

#include <algorithm>

#include "absl/types/span.h"
#include "base/statistics.h"

namespace grapnel {
namespace {

constexpr size_t kTimingsPerSpell = 7;
constexpr double kCalm = 0.25;

}  // namespace

double Discrepancy(double a, double b) { return std::max(a / b, b / a) - 1; }

double NineInTen(std::vector<double> values) {
  if (values.empty()) return 0;
  std::ranges::sort(values);
  return values[(values.size() * 9 + 9) / 10 - 1];
}

std::vector<double> DriftLog::TimesOf(size_t probe) const {
  std::vector<double> micros;
  micros.reserve(timings_.size());
  for (const std::vector<double>& timing : timings_) micros.push_back(timing[probe]);
  return micros;
}

std::vector<double> DriftLog::Strays(size_t length) const {
  if (timings_.size() < length) return {};
  std::vector<double> strays(timings_.size() - length + 1);
  for (size_t probe = 0; probe < timings_[0].size(); ++probe) {
    const std::vector<double> micros = TimesOf(probe);
    const double usual = Median(micros);
    for (size_t i = 0; i < strays.size(); ++i) {
      const auto spell = absl::MakeConstSpan(micros).subspan(i, length);
      strays[i] = std::max(strays[i], Discrepancy(Median({spell.begin(), spell.end()}), usual));
    }
  }
  return strays;
}

double DriftLog::Drift() const { return NineInTen(Strays(kTimingsPerSpell)); }

std::vector<double> DriftLog::Slowdowns(size_t most) const {
  if (timings_.empty()) return {};
  const std::vector<double> micros = TimesOf(0);
  const double usual = Median(micros);
  std::vector<double> slowdowns(std::min(most, micros.size()));
  for (size_t i = 0; i < slowdowns.size(); ++i)
    slowdowns[i] = micros[i * micros.size() / slowdowns.size()] / usual;
  return slowdowns;
}

std::vector<bool> DriftLog::CalmGaps() const {
  if (timings_.size() < 2) return {};
  std::vector<double> strays = Strays(1);
  for (size_t i = 1; i < strays.size(); ++i) strays[i - 1] = std::max(strays[i - 1], strays[i]);
  strays.pop_back();
  const double limit = std::max(kCalm, Median(strays));
  std::vector<bool> calm;
  calm.reserve(strays.size());
  for (const double stray : strays) calm.push_back(stray <= limit);
  return calm;
}

}  // namespace grapnel

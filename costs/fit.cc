#include "costs/fit.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "absl/strings/str_format.h"
#include "base/linalg/decompositions.h"
#include "proto/device.pb.h"

namespace grapnel {
namespace {

using proto::KernelModel;
using Vector = std::vector<double>;

// All three are in the logarithm of a time or a term.
constexpr double kOutlierScale = 0.08;  // Larger errors count by their size, not its square.
constexpr double kMaxDrift = 7;         // From a term's starting value.
constexpr double kSlopeStep = 0.02;     // Wide, since the choice of a tile makes times kinked.
constexpr double kPullToStart = 2e-3;
// Of a CPU. Most samples barely leave its caches, so one that was disturbed would decide the term.
constexpr double kLeastMemoryEfficiency = 0.3;
constexpr double kStiff = 1e9;
constexpr int kMaxIterations = 60;
constexpr size_t kMaxTermSamples = 500;

constexpr size_t kMaxCorrections = 600;
constexpr double kNoiseToSignal[] = {0.05, 0.15, 0.5, 1.5};  // As variances.
constexpr double kMaxLogResidual = 1;

// For the symmetric matrix with this lower triangle. Zeros unless it is positive definite.
Vector Solve(Matrix<double> a, absl::Span<const double> b) {
  Matrix<double> column(a.rows, 1);
  const auto lower = FactorCholesky(std::move(a));
  if (!lower) return column.values;
  std::copy_n(b.begin(), column.rows, column.values.begin());
  return SolveCholesky(*lower, std::move(column)).values;
}

// Each model gets at most `most`, evenly spaced.
std::vector<std::vector<const KernelSample*>> SamplesByModel(absl::Span<const KernelSample> samples,
                                                             const proto::DeviceProfile& profile,
                                                             size_t most) {
  std::vector<std::vector<const KernelSample*>> groups(profile.kernels_size());
  for (const KernelSample& sample : samples) {
    const int index = OpCostModel(profile, sample.options).FindKernelModel(sample.call);
    if (index >= 0 && sample.micros > 0) groups[index].push_back(&sample);
  }
  for (std::vector<const KernelSample*>& group : groups) {
    if (group.size() <= most) continue;
    for (size_t i = 0; i < most; ++i) group[i] = group[i * group.size() / most];
    group.resize(most);
  }
  return groups;
}

double LogError(const KernelSample& sample, const proto::DeviceProfile& profile,
                const KernelModel& model) {
  const OpCost cost = OpCostModel(profile, sample.options).PredictUncorrected(sample.call, model);
  return std::log(std::max(cost.total, 1e-9) / sample.micros);
}

// Levenberg-Marquardt over the logarithms of one model's terms, with a robust loss.
class TermFit {
 public:
  TermFit(absl::Span<const KernelSample* const> samples, const proto::DeviceProfile& profile,
          KernelModel& model, bool within_peaks)
      : samples_(samples), profile_(profile), model_(model) {
    reflection().ListFields(model.terms(), &fields_);
    for (const auto* field : fields_) {
      const bool is_capped = within_peaks && field->name().ends_with("efficiency");
      const double value = reflection().GetDouble(model.terms(), field);
      start_.push_back(is_capped ? std::min(value, 1.0) : value);
      max_drift_.push_back(is_capped ? -std::log(start_.back()) : kMaxDrift);
      const bool is_floored = profile.type() == proto::DeviceProfile::CPU &&
                              field->number() == KernelModel::Terms::kMemoryEfficiencyFieldNumber;
      min_drift_.push_back(is_floored ? std::min(std::log(kLeastMemoryEfficiency / value), 0.0)
                                      : -kMaxDrift);
    }
  }

  void Run() {
    Vector drift(fields_.size());
    Vector errors = Errors(drift);
    double damping = 1;
    for (int iteration = 0; iteration < kMaxIterations && damping < 1e5; ++iteration) {
      const Vector next = Step(drift, errors, damping);
      const Vector next_errors = Errors(next);
      const bool is_better = Loss(next, next_errors) < Loss(drift, errors);
      damping *= is_better ? 0.4 : 5;
      if (is_better) {
        drift = next;
        errors = next_errors;
      }
    }
    for (size_t i = 0; i < drift.size(); ++i) Set(i, ThreeDigits(start_[i] * std::exp(drift[i])));
  }

 private:
  static const google::protobuf::Reflection& reflection() {
    return *KernelModel::Terms::GetReflection();
  }

  void Set(size_t term, double value) {
    reflection().SetDouble(model_.mutable_terms(), fields_[term], value);
  }

  Vector Errors(const Vector& drift) {
    for (size_t i = 0; i < drift.size(); ++i) Set(i, start_[i] * std::exp(drift[i]));
    Vector errors;
    for (const KernelSample* sample : samples_) {
      errors.push_back(LogError(*sample, profile_, model_));
    }
    return errors;
  }

  static double Loss(const Vector& drift, const Vector& errors) {
    double loss = 0;
    for (double error : errors) loss += kOutlierScale * std::hypot(kOutlierScale, error);
    for (double value : drift) loss += kPullToStart * value * value / 2;
    return loss;
  }

  Vector Step(const Vector& drift, const Vector& errors, double damping) {
    const size_t n = drift.size();
    std::vector<Vector> slopes;
    for (size_t i = 0; i < n; ++i) {
      Vector moved = drift;
      moved[i] += kSlopeStep;
      Vector& slope = slopes.emplace_back(Errors(moved));
      for (size_t s = 0; s < errors.size(); ++s) slope[s] = (slope[s] - errors[s]) / kSlopeStep;
    }
    Matrix<double> curvature(n, n);
    Vector gradient(n);
    for (size_t s = 0; s < errors.size(); ++s) {
      const double weight = kOutlierScale / std::hypot(kOutlierScale, errors[s]);
      for (size_t i = 0; i < n; ++i) {
        gradient[i] += weight * slopes[i][s] * errors[s];
        for (size_t j = 0; j <= i; ++j) curvature(i, j) += weight * slopes[i][s] * slopes[j][s];
      }
    }
    for (size_t i = 0; i < n; ++i) {
      gradient[i] += kPullToStart * drift[i];
      const bool is_held = gradient[i] < 0 ? drift[i] >= max_drift_[i] : drift[i] <= min_drift_[i];
      curvature(i, i) += kPullToStart + damping + (is_held ? kStiff : 0);
    }
    Vector next = Solve(std::move(curvature), gradient);
    for (size_t i = 0; i < n; ++i)
      next[i] = std::clamp(drift[i] - next[i], min_drift_[i], max_drift_[i]);
    return next;
  }

  absl::Span<const KernelSample* const> samples_;
  const proto::DeviceProfile& profile_;
  KernelModel& model_;
  std::vector<const google::protobuf::FieldDescriptor*> fields_;
  Vector start_;
  Vector min_drift_, max_drift_;
};

// Those of the first `count` samples. `similarity` is a lower triangle.
Vector CorrectionWeights(const Matrix<double>& similarity, const Vector& residuals, int count,
                         double noise) {
  Matrix<double> covariance = similarity.Corner(count, count);
  for (int i = 0; i < count; ++i) covariance(i, i) += noise;
  return Solve(std::move(covariance), residuals);
}

// The share of noise with which the earlier samples best predict the later ones.
double EstimateNoise(const Matrix<double>& similarity, const Vector& residuals) {
  const int shown = static_cast<int>(residuals.size() * 2 / 3);
  std::pair best(std::numeric_limits<double>::infinity(), 0.0);
  for (const double noise : kNoiseToSignal) {
    const Vector weights = CorrectionWeights(similarity, residuals, shown, noise);
    double loss = 0;
    for (size_t i = shown; i < residuals.size(); ++i) {
      loss += std::abs(
          std::inner_product(weights.begin(), weights.end(), similarity.row(i), -residuals[i]));
    }
    best = std::min(best, {loss, noise});
  }
  return best.second;
}

}  // namespace

double ThreeDigits(double value) {
  return std::strtod(absl::StrFormat("%.3g", value).c_str(), nullptr);
}

void FitTerms(absl::Span<const KernelSample> samples, proto::DeviceProfile& profile,
              bool within_peaks) {
  const auto groups = SamplesByModel(samples, profile, kMaxTermSamples);
  for (int i = 0; i < groups.size(); ++i) {
    if (!groups[i].empty())
      TermFit(groups[i], profile, *profile.mutable_kernels(i), within_peaks).Run();
  }
}

void FitCorrections(absl::Span<const KernelSample> samples, proto::DeviceProfile& profile) {
  const auto groups = SamplesByModel(samples, profile, kMaxCorrections);
  for (int index = 0; index < groups.size(); ++index) {
    KernelModel& model = *profile.mutable_kernels(index);
    if (groups[index].empty() || groups[index][0]->call.work.kind == WorkKind::kNone) continue;
    const size_t n = groups[index].size();
    Vector residuals;
    for (size_t i = 0; i < n; ++i) {
      const KernelSample& sample = *groups[index][i];
      residuals.push_back(
          std::clamp(-LogError(sample, profile, model), -kMaxLogResidual, kMaxLogResidual));
      KernelModel::Correction& correction = *model.add_corrections();
      correction.set_op(std::string(sample.call.op));
      for (float feature : OpCostModel(profile, sample.options).Features(sample.call)) {
        correction.add_at(static_cast<float>(ThreeDigits(feature)));
      }
    }
    Matrix<double> similarity(n, n);
    for (int i = 0; i < n; ++i) {
      for (int j = 0; j <= i; ++j) {
        const KernelModel::Correction &a = model.corrections(i), &b = model.corrections(j);
        similarity(i, j) = Similarity(a.at().data(), b.at().data(), a.op() == b.op());
      }
    }
    const Vector weights = CorrectionWeights(similarity, residuals, static_cast<int>(n),
                                             EstimateNoise(similarity, residuals));
    for (int i = 0; i < n; ++i) {
      model.mutable_corrections(i)->set_weight(static_cast<float>(ThreeDigits(weights[i])));
    }
  }
}

std::vector<double> RelativeErrors(absl::Span<const KernelSample> samples,
                                   const proto::DeviceProfile& profile) {
  std::vector<double> errors;
  for (const KernelSample& sample : samples) {
    const OpCost cost = OpCostModel(profile, sample.options).Predict(sample.call);
    errors.push_back(std::abs(cost.total / sample.micros - 1));
  }
  return errors;
}

}  // namespace grapnel

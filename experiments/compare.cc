#include "experiments/compare.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/convert.h"

namespace grapnel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Rounding residue, such as x - mean(x), is measured against this where nothing else gives a scale.
constexpr double kResidueScale = 1e-4;
// Near denormal numbers, which count as zero, no digit is safe.
constexpr double kLeastScale = 1e-30;
// Under the default tolerance, an element may be off by eight times as far as a nudge moves it.
constexpr double kScalePerSensitivity = 8 / kDefaultTolerance;

bool IsInexact(DType dtype) { return IsFloating(dtype) || IsComplex(dtype); }

bool IsAlike(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape();
}

// A tensor's elements, or a variable's updates, with two numbers for a complex one.
class Numbers {
 public:
  static StatusOr<Numbers> Of(const Observation& seen) {
    const DType wide = IsComplex(seen.value.dtype()) ? DType::kComplex128 : DType::kDouble;
    Numbers numbers;
    GN_ASSIGN_OR_RETURN(numbers.value_, Convert(seen.value, wide));
    if (IsAlike(seen.value, seen.start)) {
      GN_ASSIGN_OR_RETURN(numbers.start_, Convert(seen.start, wide));
    }
    return numbers;
  }

  int64_t size() const { return value_.byte_size() / int64_t{sizeof(double)}; }
  bool is_update() const { return start_.valid(); }
  double stored(int64_t i) const { return value_.data<double>()[i]; }
  double operator[](int64_t i) const {
    const double start = is_update() ? start_.data<double>()[i] : 0;
    return std::isfinite(start) ? stored(i) - start : stored(i);
  }

 private:
  Tensor value_;
  Tensor start_;
};

double Distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : kInfinity;
}

// The finite magnitudes other than zero, counted by their power of two.
class Magnitudes {
 public:
  template <typename Values>
  explicit Magnitudes(const Values& values) {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const double magnitude = std::abs(values[i]);
      if (!std::isnormal(magnitude)) continue;
      ++counts_[std::ilogb(magnitude) - kLeastExponent];
      ++total_;
      largest_ = std::max(largest_, magnitude);
    }
  }

  double largest() const { return largest_; }

  // The scale of an element that cancellation may have left near zero. Of n values that spread over
  // s, the kth smallest is near s * k / n. Small values that are more common than that, or that lie
  // far below the rest, have a scale of their own, and the least such estimate is taken.
  double SmallScale() const {
    constexpr int kGapPowers = 8;
    constexpr double kLuck = 3;  // The few smallest are often this much smaller still.
    constexpr double kShareOfSpread = 0.25;
    // Terms near 1 that cancel, as in 1 + tanh(x), leave an error that small results do not share.
    constexpr double kShareOfMedian = 0.01;
    double spread_per_value = kInfinity;
    double below = 0;
    for (int bin = 0, empty = 0; bin < kBins && (below == 0 || empty < kGapPowers); ++bin) {
      empty = counts_[bin] == 0 ? empty + 1 : 0;
      if (empty > 0) continue;
      below += static_cast<double>(counts_[bin]);
      spread_per_value = std::min(spread_per_value, MiddleOf(bin) * (1 + kLuck / below) / below);
    }
    if (below == 0) return 0;
    const double median = Median();
    return std::clamp(spread_per_value * below * kShareOfSpread,
                      std::min(median, 1.0) * kShareOfMedian, median);
  }

 private:
  static constexpr int kLeastExponent = std::numeric_limits<double>::min_exponent - 1;
  static constexpr int kBins = std::numeric_limits<double>::max_exponent - kLeastExponent;

  static double MiddleOf(int bin) { return std::ldexp(1.5, bin + kLeastExponent); }

  double Median() const {
    int bin = 0;
    for (int64_t below = counts_[0]; 2 * below < total_;) below += counts_[++bin];
    return std::min(MiddleOf(bin), largest_);
  }

  std::vector<int64_t> counts_ = std::vector<int64_t>(kBins);
  int64_t total_ = 0;
  double largest_ = 0;
};

// Elements that a nudge moves by about their own size are rounding and nothing else, as the
// gradient of a bias before a normalization is. A few nudges say little of each, so they share the
// largest.
class Residue {
 public:
  Residue(const Numbers& numbers, const Sensitivity& sensitivity)
      : numbers_(numbers), sensitivity_(sensitivity) {
    int64_t lead = 0;
    for (int64_t i = 0; i < std::ssize(sensitivity); ++i) {
      if (Includes(i) && std::isfinite(sensitivity[i])) {
        reach_ = std::max(reach_, sensitivity[i]);
        ++lead;
      } else if (numbers[i] != 0) {
        --lead;
      }
    }
    is_most_ = lead > 0;
  }

  double SensitivityOf(int64_t i) const { return is_most_ || Includes(i) ? reach_ : 0; }

 private:
  bool Includes(int64_t i) const { return 4 * sensitivity_[i] > std::abs(numbers_[i]); }

  const Numbers& numbers_;
  const Sensitivity& sensitivity_;
  float reach_ = 0;
  bool is_most_ = false;
};

// What storing an updated variable may round away, however right the update is.
double StorageError(const Observation& seen, const Numbers& numbers, int64_t i) {
  if (!numbers.is_update() || !std::isfinite(numbers.stored(i))) return 0;
  return 2 * seen.step * EpsilonOf(seen.value.dtype()) * std::abs(numbers.stored(i));
}

Tensor ElementOf(const Tensor& tensor, int64_t index) {
  return tensor.View(tensor.dtype(), {}, index * SizeOf(tensor.dtype()));
}

std::string ElementDifference(const Tensor& expected, const Tensor& actual, int64_t index) {
  return Str("element ", index, " is ", ElementOf(actual, index).ToString(1), ", not ",
             ElementOf(expected, index).ToString(1));
}

StatusOr<Comparison> CompareNumbers(const Observation& expected, const Observation& actual,
                                    double tolerance, const Sensitivity& sensitivity) {
  GN_ASSIGN_OR_RETURN(const Numbers want, Numbers::Of(expected));
  GN_ASSIGN_OR_RETURN(const Numbers got, Numbers::Of(actual));
  const DType dtype = expected.value.dtype();
  const double allowed = IsHalfWidth(dtype) ? std::max(tolerance, 4 * EpsilonOf(dtype)) : tolerance;
  const Magnitudes magnitudes(want);
  const double small_scale = magnitudes.largest() > 0
                                 ? std::max(magnitudes.SmallScale(), kLeastScale)
                             : want.is_update() ? kLeastScale
                                                : kResidueScale;
  const double usual_sensitivity = Magnitudes(sensitivity).SmallScale();
  const Residue residue(want, sensitivity);
  // State carries rounding from step to step, and an optimizer may magnify it without bound.
  const double widest_scale = expected.step > 1 || want.is_update()
                                  ? kInfinity
                                  : std::max(magnitudes.largest(), kResidueScale);

  Comparison result{.may_be_rounding = tolerance > 0};
  for (int64_t i = 0; i < want.size(); ++i) {
    const double error =
        Distance(want[i], got[i]) - (tolerance > 0 ? StorageError(expected, want, i) : 0);
    if (error <= 0) continue;
    double scale = std::isfinite(want[i]) ? std::max(std::abs(want[i]), small_scale) : small_scale;
    if (!sensitivity.empty()) {
      const double moved =
          std::max<double>({sensitivity[i], usual_sensitivity, residue.SensitivityOf(i)});
      scale = std::max(scale,
                       std::min(moved * kScalePerSensitivity * tolerance / allowed, widest_scale));
    }
    if (std::isfinite(error))
      result.relative_error = std::max(result.relative_error, error / scale);
    if (error <= allowed * scale) continue;
    result.may_be_rounding &= error <= allowed * widest_scale;
    if (result.differs()) continue;
    const int64_t element = IsComplex(dtype) ? i / 2 : i;
    result.difference =
        want.is_update() ? Str("element ", element, " has changed by ", got[i], ", not ", want[i])
                         : ElementDifference(expected.value, actual.value, element);
  }
  return result;
}

StatusOr<Comparison> CompareValues(const Observation& expected, const Observation& actual,
                                   double tolerance, const Sensitivity& sensitivity) {
  const Tensor& want = expected.value;
  const Tensor& got = actual.value;
  if (!IsAlike(want, got))
    return Comparison{Str("it is ", got.ToString(), ", not ", want.ToString())};
  // Handles from two sessions never point to the same object.
  if (want.IdenticalTo(got) || IsObject(want.dtype())) return Comparison();
  if (IsInexact(want.dtype())) return CompareNumbers(expected, actual, tolerance, sensitivity);
  for (int64_t i = 0; i < want.size(); ++i) {
    if (!ElementOf(want, i).IdenticalTo(ElementOf(got, i)))
      return Comparison{ElementDifference(want, got, i)};
  }
  return Comparison();
}

Evidence EvidenceOf(const Observation& seen) {
  if (!IsInexact(seen.value.dtype())) return Evidence::kDiscrete;
  const Tensor& value = seen.value;
  for (int64_t i = 0; i < value.size(); ++i) {
    double number = 0;
    ConvertElements(value.dtype(), value.data() + i * SizeOf(value.dtype()), DType::kDouble,
                    &number, 1);
    if (std::isfinite(number)) return Evidence::kFinite;
  }
  return seen.start.valid() ? Evidence::kLostState : Evidence::kNotFinite;
}

}  // namespace

bool Comparison::match() const {
  if (differs() || !obstacle.empty() || evidence.empty()) return false;
  Evidence least = Evidence::kFinite, most = Evidence::kLostState;
  for (const auto& [name, shown] : evidence) {
    least = std::min(least, shown);
    most = std::max(most, shown);
  }
  return least >= Evidence::kDiscrete ||
         (least > Evidence::kLostState && most == Evidence::kFinite);
}

std::optional<bool> Comparison::Outcome() const {
  return differs() || match() ? std::optional(match()) : std::nullopt;
}

std::string Comparison::Omission() const {
  if (differs()) return "";
  if (!obstacle.empty()) return obstacle;
  if (evidence.empty()) return "the step gives no value to compare, and writes no variable";
  for (const auto& [name, shown] : evidence) {
    if (shown < Evidence::kDiscrete) return name + " holds only NaN or infinities";
  }
  return "";
}

void Comparison::Merge(const Comparison& other) {
  relative_error = std::max(relative_error, other.relative_error);
  for (const auto& [name, shown] : other.evidence) evidence[name] = std::max(evidence[name], shown);
  if (obstacle.empty()) obstacle = other.obstacle;
  if (!accuracy) accuracy = other.accuracy;
  // A difference that is certain says more than an earlier one that is not.
  if (!other.differs() || (differs() && (!may_be_rounding || other.may_be_rounding))) return;
  difference = other.difference;
  may_be_rounding = other.may_be_rounding;
}

double EpsilonOf(DType dtype) {
  if (IsHalfWidth(dtype)) return dtype == DType::kHalf ? 0x1p-10 : 0x1p-7;
  return dtype == DType::kDouble || dtype == DType::kComplex128 ? 0x1p-52 : 0x1p-23;
}

Status AddSensitivity(const Observation& expected, const Observation& nudged,
                      Sensitivity& sensitivity) {
  if (!IsInexact(expected.value.dtype()) || !IsAlike(expected.value, nudged.value))
    return OkStatus();
  GN_ASSIGN_OR_RETURN(const Numbers want, Numbers::Of(expected));
  GN_ASSIGN_OR_RETURN(const Numbers moved, Numbers::Of(nudged));
  sensitivity.resize(want.size());
  for (int64_t i = 0; i < want.size(); ++i) {
    const double distance = Distance(want[i], moved[i]) - StorageError(expected, want, i);
    sensitivity[i] = std::max(sensitivity[i], static_cast<float>(distance));
  }
  return OkStatus();
}

StatusOr<Comparison> Compare(const Observation& expected, const Observation& actual,
                             double tolerance, const Sensitivity& sensitivity) {
  GN_ASSIGN_OR_RETURN(Comparison result, CompareValues(expected, actual, tolerance, sensitivity));
  if (result.differs()) {
    const bool names_step = expected.step > 1 || expected.start.valid();
    result.difference = Str(expected.name, names_step ? Str(" after step ", expected.step) : "",
                            expected.step == 0 ? " at the start: " : ": ", result.difference);
  }
  const Tensor& value = expected.value;
  if (expected.step > 0 && value.size() > 0 && !IsObject(value.dtype())) {
    result.evidence[expected.name] = EvidenceOf(expected);
  }
  return result;
}

}  // namespace grapnel

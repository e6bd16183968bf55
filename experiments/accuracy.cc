#include "experiments/accuracy.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/convert.h"

namespace grapnel {
namespace {

using Numbers = absl::Span<const double>;

bool IsInexact(DType dtype) { return IsFloating(dtype) || IsComplex(dtype); }

int64_t RowsOf(const Tensor& tensor) {
  if (!IsInexact(tensor.dtype())) return tensor.size();
  const bool has_classes = IsFloating(tensor.dtype()) && tensor.rank() > 0 && tensor.dim(-1) > 1;
  return has_classes ? tensor.size() / tensor.dim(-1) : 0;
}

Closeness OfElements(const Tensor& expected, const Tensor& actual) {
  Closeness result{.rows = expected.size()};
  const int64_t width = SizeOf(expected.dtype());
  for (int64_t i = 0; i < expected.size(); ++i) {
    result.agreeing_rows +=
        expected.dtype() == DType::kString
            ? expected.data<std::string>()[i] == actual.data<std::string>()[i]
            : std::memcmp(expected.data() + i * width, actual.data() + i * width, width) == 0;
  }
  result.relative_error = static_cast<double>(result.rows - result.agreeing_rows) /
                          static_cast<double>(std::max<int64_t>(result.rows, 1));
  return result;
}

Closeness OfNumbers(Numbers want, Numbers got) {
  // Wider than a double, whose squares may overflow one.
  long double want_squares = 0, got_squares = 0, error_squares = 0, product = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    const long double a = want[i], b = got[i];
    if (!std::isfinite(want[i]) || !std::isfinite(got[i])) {
      if (a == b || (std::isnan(want[i]) && std::isnan(got[i]))) continue;
      return {.relative_error = HUGE_VAL, .cosine = 0};
    }
    want_squares += a * a;
    got_squares += b * b;
    error_squares += (a - b) * (a - b);
    product += a * b;
  }
  if (error_squares == 0) return {.cosine = 1};
  if (want_squares == 0 || got_squares == 0) return {.relative_error = 1, .cosine = 0};
  const auto cosine = static_cast<double>(product / std::sqrt(want_squares * got_squares));
  return {static_cast<double>(std::sqrt(error_squares / want_squares)),
          std::clamp(cosine, -1.0, 1.0)};
}

int64_t PlaceOfLargest(Numbers row) { return std::ranges::max_element(row) - row.begin(); }

void KeepLeast(std::optional<double> value, std::optional<double>& least) {
  if (value && (!least || *value < *least)) least = value;
}

}  // namespace

StatusOr<Closeness> ClosenessOf(const Tensor& expected, const Tensor& actual) {
  const DType dtype = expected.dtype();
  if (!actual.valid() || actual.dtype() != dtype || actual.shape() != expected.shape())
    return Closeness{HUGE_VAL, IsInexact(dtype) ? std::optional(0.0) : std::nullopt,
                     RowsOf(expected)};
  if (!IsInexact(dtype)) return OfElements(expected, actual);
  const DType wide = IsComplex(dtype) ? DType::kComplex128 : DType::kDouble;
  GN_ASSIGN_OR_RETURN(const Tensor wide_expected, Convert(expected, wide));
  GN_ASSIGN_OR_RETURN(const Tensor wide_actual, Convert(actual, wide));
  const Numbers want(wide_expected.data<double>(), wide_expected.byte_size() / sizeof(double));
  const Numbers got(wide_actual.data<double>(), want.size());
  Closeness result = OfNumbers(want, got);
  result.rows = RowsOf(expected);
  for (int64_t row = 0; row < result.rows; ++row) {
    const int64_t width = expected.dim(-1);
    result.agreeing_rows += PlaceOfLargest(want.subspan(row * width, width)) ==
                            PlaceOfLargest(got.subspan(row * width, width));
  }
  return result;
}

void OutputAccuracy::Add(const Closeness& closeness, int64_t index,
                         const std::string& request_name) {
  ++requests;
  error_sum += closeness.relative_error;
  if (closeness.relative_error > worst.relative_error)
    worst = {index, request_name, closeness.relative_error};
  cosine_sum += closeness.cosine.value_or(0);
  KeepLeast(closeness.cosine, least_cosine);
  rows += closeness.rows;
  agreeing_rows += closeness.agreeing_rows;
}

std::optional<double> OutputAccuracy::top1_agreement() const {
  if (rows == 0) return std::nullopt;
  return static_cast<double>(agreeing_rows) / static_cast<double>(rows);
}

WorstRequest Accuracy::worst() const {
  WorstRequest found;
  for (const OutputAccuracy& output : outputs) {
    if (output.worst.relative_error > found.relative_error) found = output.worst;
  }
  return found;
}

std::optional<double> Accuracy::least_cosine() const {
  std::optional<double> least;
  for (const OutputAccuracy& output : outputs) KeepLeast(output.least_cosine, least);
  return least;
}

std::optional<double> Accuracy::top1_agreement() const {
  std::optional<double> least;
  for (const OutputAccuracy& output : outputs) KeepLeast(output.top1_agreement(), least);
  return least;
}

}  // namespace grapnel

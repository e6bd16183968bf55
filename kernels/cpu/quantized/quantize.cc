// Conversion to, from and between quantized types.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "kernels/cpu/quantized/quantized_range.h"
#include "kernels/cpu/quantized/slice_map.h"

namespace grapnel {

StatusOr<QuantizedRange> QuantizedRange::FromInputs(const KernelContext& context, DType dtype,
                                                    int min_input, int max_input) {
  GN_REQUIRE(IsQuantized(dtype), dtype, " is not a quantized type");
  GN_ASSIGN_OR_RETURN(const double min, context.RealInput(min_input));
  GN_ASSIGN_OR_RETURN(const double max, context.RealInput(max_input));
  return QuantizedRange{dtype, static_cast<float>(min), static_cast<float>(max)};
}

int64_t QuantizedRange::lowest() const {
  return IsUnsigned(StorageType(dtype)) ? 0 : -(steps() + 1) / 2;
}

int64_t QuantizedRange::UnclampedCode(float value) const {
  if (min == max) return lowest();
  const double scale = steps() / double{max - min};
  return TruncateToInt(std::round(value * scale) - std::round(min * scale)) + lowest();
}

int32_t QuantizedRange::Code(float value) const {
  return static_cast<int32_t>(std::clamp(UnclampedCode(value), lowest(), highest()));
}

float QuantizedRange::Value(int64_t code) const {
  if (min == max) return min;
  const double step = double{max - min} / steps();
  const auto short_step = static_cast<float>(step);
  return static_cast<float>(std::round(min / short_step) * short_step + (code - lowest()) * step);
}

void QuantizedRange::SetOutputs(KernelContext& context) const {
  context.output(1) = Tensor::Scalar(min);
  context.output(2) = Tensor::Scalar(max);
}

int64_t TruncateToInt(double value) {
  return std::isnan(value) ? 0 : static_cast<int64_t>(std::clamp(value, -0x1p60, 0x1p60));
}

void ForEachSliceRun(const Tensor& tensor, int64_t axis, ThreadPool& pool,
                     absl::FunctionRef<void(int64_t, int64_t, int64_t)> body) {
  if (tensor.size() == 0) return;
  const int64_t slices = axis < 0 ? 1 : tensor.dim(static_cast<int>(axis));
  const int64_t run = NumElements(DimSpan(tensor.shape()).subspan(axis + 1));
  pool.ParallelFor(tensor.size(), 10, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin / run; i * run < end; ++i) {
      body(i % slices, std::max(begin, i * run), std::min(end, (i + 1) * run));
    }
  });
}

namespace {

enum class Mode { kMinCombined, kMinFirst, kScaled };

StatusOr<Mode> ParseMode(const KernelContext& context) {
  const std::string& mode = context.attr("mode").string();
  if (mode == "MIN_COMBINED") return Mode::kMinCombined;
  if (mode == "MIN_FIRST") return Mode::kMinFirst;
  GN_REQUIRE(mode == "SCALED", "unknown mode '", mode, "'");
  return Mode::kScaled;
}

// One range for each slice, from inputs 1 and 2.
StatusOr<std::vector<QuantizedRange>> SliceRanges(const KernelContext& context, DType dtype) {
  if (context.attr("axis").integer() == -1) {
    GN_ASSIGN_OR_RETURN(const auto range, QuantizedRange::FromInputs(context, dtype, 1, 2));
    return std::vector{range};
  }
  GN_REQUIRE(IsQuantized(dtype), dtype, " is not a quantized type");
  std::vector<QuantizedRange> ranges;
  for (int64_t i = 0; i < context.input(1).size(); ++i) {
    ranges.push_back({dtype, context.input(1).data<float>()[i], context.input(2).data<float>()[i]});
  }
  return ranges;
}

// code = round((clamp(value) - origin) * scale - before) - after.
struct Quantizer {
  // Widens `range` as the mode needs.
  Quantizer(QuantizedRange& range, Mode mode, bool narrow, float minimum_range) {
    const float magnitude = std::max({1.0f, std::abs(range.min), std::abs(range.max)});
    range.min = std::min(range.min, 0.0f);
    range.max = std::max({range.max, range.min + magnitude * minimum_range, 0.0f});
    const auto lowest = static_cast<float>(range.lowest() + (mode == Mode::kScaled && narrow));
    const auto highest = static_cast<float>(range.highest());
    scale = range.min == range.max ? 0 : range.steps() / double{range.max - range.min};
    if (mode == Mode::kMinFirst) {
      after = std::round(range.min * scale) - lowest;
      return;
    }
    if (mode == Mode::kScaled) {
      constexpr float kUnbounded = std::numeric_limits<float>::max();
      scale = std::min(lowest * range.min > 0 ? lowest / range.min : kUnbounded,
                       range.max > 0 ? highest / range.max : kUnbounded);
      range.min = lowest / scale;
      range.max = highest / scale;
    } else {
      origin = range.min;
      before = -lowest;
    }
    low = range.min;
    high = range.max;
  }

  float low = -std::numeric_limits<float>::infinity(), high = -low;
  float origin = 0, scale, before = 0, after = 0;
};

// As std::round, which does not vectorize. The addend is the float just below a half.
float RoundHalfAway(float x) { return std::trunc(x + std::copysign(0x1.fffffep-2f, x)); }

Status QuantizeV2(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  GN_ASSIGN_OR_RETURN(const Mode mode, ParseMode(context));
  GN_ASSIGN_OR_RETURN(auto ranges, SliceRanges(context, context.output_type(0)));
  SliceParameters<float, 6> parameters;
  for (QuantizedRange& range : ranges) {
    GN_REQUIRE(!(range.max < range.min), "max_range ", range.max, " is below min_range ",
               range.min);
    const Quantizer q(range, mode, context.attr("narrow_range").boolean(),
                      context.attr("ensure_minimum_range").real());
    parameters.push_back({q.low, q.high, q.origin, q.scale, q.before, q.after});
    context.output(1).mutable_data<float>()[parameters.size() - 1] = range.min;
    context.output(2).mutable_data<float>()[parameters.size() - 1] = range.max;
  }
  const bool to_even = context.attr("round_mode").string() == "HALF_TO_EVEN";
  if (ranges.empty()) return OkStatus();
  // Signed and unsigned codes share a loop. A float holds every code of under 32 bits.
  const auto quantize = [&]<typename Code, typename Real>(Code* codes, Real lowest) {
    const auto highest = static_cast<Real>(ranges[0].highest());
    return MapBySlice<float>(
        context, context.input(0), context.attr("axis").integer(), parameters, codes,
        [=](float x, float low, float high, float origin, float scale, float before, float after) {
          const float scaled = (std::max(std::min(x, high), low) - origin) * scale - before;
          const Real code = (to_even ? std::rint(scaled) : RoundHalfAway(scaled)) - after;
          return static_cast<Code>(static_cast<int32_t>(std::min(highest, std::max(lowest, code))));
        });
  };
  Tensor& codes = context.output(0);
  const auto lowest = static_cast<float>(ranges[0].lowest());
  if (SizeOf(codes.dtype()) == 1) return quantize(codes.mutable_data<uint8_t>(), lowest);
  if (SizeOf(codes.dtype()) == 2) return quantize(codes.mutable_data<uint16_t>(), lowest);
  return quantize(codes.mutable_data<int32_t>(), double{lowest});
}

// value = (code + before) * scale + after.
struct Dequantizer {
  Dequantizer(const QuantizedRange& range, Mode mode, bool narrow) : scale(range.step_size()) {
    const auto lowest = static_cast<float>(range.lowest());
    if (mode == Mode::kMinCombined) {
      before = -lowest;
      after = range.min;
    } else if (mode == Mode::kMinFirst) {
      after = (scale == 0 ? range.min : std::round(range.min / scale) * scale) - lowest * scale;
    } else {
      scale = range.max / range.highest();
      if (lowest < 0) scale = std::max(range.min / (lowest + narrow), scale);
    }
  }

  float before = 0, scale, after = 0;
};

Status Dequantize(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  GN_ASSIGN_OR_RETURN(const Mode mode, ParseMode(context));
  GN_ASSIGN_OR_RETURN(const auto ranges, SliceRanges(context, context.input(0).dtype()));
  const bool narrow = context.attr("narrow_range").boolean();
  SliceParameters<float, 3> parameters;
  for (const QuantizedRange& range : ranges) {
    const Dequantizer d(range, mode, narrow);
    parameters.push_back({d.before, d.scale, d.after});
  }
  const Tensor& codes = context.input(0);
  context.output(0).Reset();
  GN_ASSIGN_OR_RETURN(Tensor values, context.Scratch(DType::kFloat, codes.shape()));
  const auto dequantize = [&]<typename Code>() {
    return MapBySlice<Code>(context, codes, context.attr("axis").integer(), parameters,
                            values.mutable_data<float>(),
                            [](Code code, float before, float scale, float after) {
                              return (static_cast<float>(code) + before) * scale + after;
                            });
  };
  GN_RETURN_IF_ERROR(
      (Dispatch<int8_t, uint8_t, int16_t, uint16_t, int32_t>(codes.dtype(), dequantize)));
  return context.SetOutputConverted(0, values);
}

StatusOr<QuantizedRange> WideRange(const KernelContext& context) {
  if (context.input(0).dtype() != DType::kQint32)
    return Unimplemented("only qint32 is requantized");
  return QuantizedRange::FromInputs(context, DType::kQint32, 1, 2);
}

// The part of `range` that the codes use, extended down to zero.
QuantizedRange UsedRange(const Tensor& codes, const QuantizedRange& range) {
  int32_t low = INT32_MAX, high = INT32_MIN;
  for (int32_t code : codes.values<int32_t>()) {
    low = std::min(low, code);
    high = std::max(high, code);
  }
  return {DType::kQuint8, std::min(range.Value(low), 0.0f), range.Value(high)};
}

// In fixed point with 16 bits of fraction, which decides how ties round.
Status NarrowTo(KernelContext& context, const QuantizedRange& from, const QuantizedRange& to) {
  constexpr double kOne = 1 << 16;
  if (context.output_type(0) != to.dtype) return Unimplemented("only quint8 is requantized to");
  int64_t scale = 0, offset = kOne / 2;
  if (const float width = to.max - to.min; width != 0) {
    const float middle = (from.min + from.max) / 2.0;
    scale = TruncateToInt(255 * kOne * (from.max - from.min) / width);
    offset += TruncateToInt(middle * static_cast<float>(255.0 / width) * kOne) -
              TruncateToInt(std::round(kOne * (to.min * 255.0) / width));
  }
  const Tensor& input = context.input(0);
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, input.shape()));
  const int32_t* in = input.data<int32_t>();
  uint8_t* out = context.output(0).mutable_data<uint8_t>();
  context.pool().ParallelFor(input.size(), 3, [=](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto scaled = static_cast<int64_t>(static_cast<__int128>(in[i]) * scale >> 32);
      out[i] = std::clamp<int64_t>((scaled + offset) >> 16, 0, 255);
    }
  });
  to.SetOutputs(context);
  return OkStatus();
}

Status Requantize(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const QuantizedRange from, WideRange(context));
  GN_ASSIGN_OR_RETURN(const auto to, QuantizedRange::FromInputs(context, DType::kQuint8, 3, 4));
  GN_REQUIRE(to.min <= 0 && to.max >= to.min, "cannot requantize to the range from ", to.min,
             " to ", to.max);
  return NarrowTo(context, from, to);
}

Status QuantizeDownAndShrinkRange(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const QuantizedRange from, WideRange(context));
  return NarrowTo(context, from, UsedRange(context.input(0), from));
}

Status RequantizationRange(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const QuantizedRange from, WideRange(context));
  const QuantizedRange used = UsedRange(context.input(0), from);
  context.output(0) = Tensor::Scalar(used.min);
  context.output(1) = Tensor::Scalar(used.max);
  return OkStatus();
}

}  // namespace

void RegisterQuantizeKernels(KernelRegistry& kernels) {
  kernels.Add("QuantizeV2", QuantizeV2);
  kernels.Add("Dequantize", Dequantize);
  kernels.Add("Requantize", Requantize);
  kernels.Add("QuantizeDownAndShrinkRange", QuantizeDownAndShrinkRange);
  kernels.Add("RequantizationRange", RequantizationRange);
}

}  // namespace grapnel

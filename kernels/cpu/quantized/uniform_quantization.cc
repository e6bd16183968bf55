// Conversions of the quantized form in which a value is (code - zero point) * scale.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <cmath>

#include "kernels/cpu/quantized/quantized_range.h"
#include "kernels/cpu/quantized/slice_map.h"

namespace grapnel {
namespace {

// One scale and zero point for all of input 0, or for each slice of it along an axis.
class Quantization {
 public:
  static StatusOr<Quantization> Of(const KernelContext& context, int scales_input,
                                   absl::string_view prefix) {
    const auto attr = [&](const char* name) {
      return context.attr(Str(prefix, "quantization_", name)).integer();
    };
    const Tensor& x = context.input(0);
    const Quantization result(context.input(scales_input), context.input(scales_input + 1),
                              attr("axis"), attr("min_val"), attr("max_val"));
    GN_REQUIRE(result.axis_ >= -1 && result.axis_ < x.rank(), x.ToString(), " has no axis ",
               result.axis_);
    const Shape shape = result.axis_ < 0 ? Shape() : Shape{x.dim(static_cast<int>(result.axis_))};
    GN_REQUIRE(result.scales_.shape() == shape && result.zero_points_.shape() == shape,
               "the scales and zero points must have the shape ", DimSpan(shape));
    for (const float scale : result.scales_.values<float>()) {
      GN_REQUIRE(scale > 0 && std::isfinite(scale), "the scale ", scale, " is not positive");
    }
    return result;
  }

  int64_t axis() const { return axis_; }
  float scale(int64_t slice) const { return scales_.data<float>()[axis_ < 0 ? 0 : slice]; }
  int64_t zero_point(int64_t slice) const { return zero_points_.IntAt(axis_ < 0 ? 0 : slice); }
  // For each slice, its scale or the reciprocal, and its zero point.
  template <typename T>
  SliceParameters<T, 2> Parameters(bool inverts) const {
    SliceParameters<T, 2> parameters;
    for (int64_t i = 0; i < scales_.size(); ++i) {
      parameters.push_back({inverts ? 1 / scale(i) : scale(i), static_cast<T>(zero_point(i))});
    }
    return parameters;
  }
  int32_t lowest() const { return std::clamp<int64_t>(lowest_, INT32_MIN, INT32_MAX); }
  int32_t highest() const { return std::clamp<int64_t>(highest_, INT32_MIN, INT32_MAX); }
  int32_t Code(int64_t slice, int64_t steps) const {
    return static_cast<int32_t>(std::max(lowest_, std::min(steps + zero_point(slice), highest_)));
  }

 private:
  Quantization(const Tensor& scales, const Tensor& zero_points, int64_t axis, int64_t lowest,
               int64_t highest)
      : scales_(scales),
        zero_points_(zero_points),
        axis_(axis),
        lowest_(lowest),
        highest_(highest) {}

  const Tensor &scales_, &zero_points_;
  int64_t axis_, lowest_, highest_;
};

Status CheckTypes(const KernelContext& context, bool from_float, bool to_float) {
  const DType from = context.input(0).dtype(), to = context.output_type(0);
  GN_REQUIRE((from_float ? from == DType::kFloat : IsQuantized(from)) &&
                 (to_float ? to == DType::kFloat : IsQuantized(to)),
             "cannot convert ", from, " to ", to);
  return OkStatus();
}

// `Real` holds every code.
template <typename Code, typename Real>
Status QuantizeAs(KernelContext& context, const Quantization& to) {
  const Tensor& x = context.input(0);
  GN_ASSIGN_OR_RETURN(
      Tensor codes,
      context.Scratch(sizeof(Code) == 1 ? context.output_type(0) : DType::kInt32, x.shape()));
  const Real lowest = to.lowest(), highest = to.highest();
  GN_RETURN_IF_ERROR(MapBySlice<float>(
      context, x, to.axis(), to.Parameters<Real>(/*inverts=*/true), codes.mutable_data<Code>(),
      [=](float value, Real per_unit, Real zero) {
        const float steps = std::floor(value * static_cast<float>(per_unit) + 0.5F);
        const Real code = std::isnan(steps) ? zero : steps + zero;
        return static_cast<Code>(static_cast<int32_t>(std::max(lowest, std::min(code, highest))));
      }));
  return context.SetOutputConverted(0, codes);
}

Status Quantize(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Quantization to, Quantization::Of(context, 1, ""));
  GN_RETURN_IF_ERROR(CheckTypes(context, true, false));
  constexpr int32_t kWholeFloats = 1 << 24;
  const bool is_narrow = SizeOf(context.output_type(0)) == 1 &&
                         std::abs(int64_t{to.lowest()}) < kWholeFloats &&
                         std::abs(int64_t{to.highest()}) < kWholeFloats;
  return is_narrow ? QuantizeAs<uint8_t, float>(context, to)
                   : QuantizeAs<int32_t, double>(context, to);
}

Status Dequantize(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Quantization from, Quantization::Of(context, 1, ""));
  GN_RETURN_IF_ERROR(CheckTypes(context, false, true));
  const bool is_narrow = context.input(0).dtype() == DType::kQint8;
  GN_ASSIGN_OR_RETURN(const Tensor codes,
                      context.InputAs(0, is_narrow ? DType::kQint8 : DType::kInt32));
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, codes.shape()));
  float* values = context.output(0).mutable_data<float>();
  const auto value_of = [](auto code, auto scale, auto zero) {
    return static_cast<float>(code - zero) * static_cast<float>(scale);
  };
  return is_narrow
             ? MapBySlice<int8_t>(context, codes, from.axis(),
                                  from.Parameters<float>(/*inverts=*/false), values, value_of)
             : MapBySlice<int32_t>(context, codes, from.axis(),
                                   from.Parameters<double>(/*inverts=*/false), values, value_of);
}

// The factor is cut to 31 bits, as in TensorFlow, so that the codes agree. Halves round up.
class Rescaler {
 public:
  explicit Rescaler(double factor) {
    int exponent = 0;
    mantissa_ = std::llround(std::ldexp(std::frexp(factor, &exponent), 31));
    if (exponent < -31) mantissa_ = 0;
    shift_ = 31 - std::clamp(exponent, -31, 30);
  }

  int64_t operator()(int64_t steps) const {
    return static_cast<int64_t>((__int128{steps} * mantissa_ + (int64_t{1} << (shift_ - 1))) >>
                                shift_);
  }

 private:
  int64_t mantissa_;
  int shift_;
};

Status Requantize(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Quantization from, Quantization::Of(context, 1, "input_"));
  GN_ASSIGN_OR_RETURN(const Quantization to, Quantization::Of(context, 3, "output_"));
  GN_REQUIRE(from.axis() < 0 || to.axis() < 0 || from.axis() == to.axis(), "the input's axis, ",
             from.axis(), ", is not the output's, ", to.axis());
  GN_RETURN_IF_ERROR(CheckTypes(context, false, false));
  GN_ASSIGN_OR_RETURN(const Tensor x, context.InputAs(0, DType::kInt32));
  GN_ASSIGN_OR_RETURN(Tensor y, context.Scratch(DType::kInt32, x.shape()));
  const auto requantize = [&](int64_t slice, int64_t begin, int64_t end) {
    const Rescaler rescale(double{from.scale(slice)} / to.scale(slice));
    for (int64_t i = begin; i < end; ++i) {
      y.mutable_data<int32_t>()[i] =
          to.Code(slice, rescale(x.data<int32_t>()[i] - from.zero_point(slice)));
    }
  };
  ForEachSliceRun(x, std::max(from.axis(), to.axis()), context.pool(), requantize);
  return context.SetOutputConverted(0, y);
}

}  // namespace

void RegisterUniformQuantizationKernels(KernelRegistry& kernels) {
  kernels.Add("UniformQuantize", Quantize);
  kernels.Add("UniformDequantize", Dequantize);
  kernels.Add("UniformRequantize", Requantize);
}

}  // namespace grapnel

// Colour spaces, hue, saturation and contrast.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "runtime/kernel.h"

namespace grapnel {
namespace {

using Color = std::array<double, 3>;

double Highest(const Color& rgb) { return std::max(std::max(rgb[0], rgb[1]), rgb[2]); }
double Lowest(const Color& rgb) { return std::min(std::min(rgb[0], rgb[1]), rgb[2]); }

Color ToHsv(const Color& rgb, double = 0) {
  const auto [red, green, blue] = rgb;
  const double value = Highest(rgb), range = value - Lowest(rgb);
  const double lead = red == value ? green - blue : green == value ? blue - red : red - green;
  const double sixths = lead / range + (red == value ? -0.0 : green == value ? 2 : 4);
  const double hue = range > 0 ? sixths / 6 : 0;
  return {hue < 0 ? hue + 1 : hue, value > 0 ? range / value : 0, value};
}

double InUnitRange(double level) {
  const double positive = level < 0 ? 0 : level;
  return positive > 1 ? 1 : positive;
}

// Red, green and blue of a hue at full saturation and value.
Color PureColor(double hue) {
  return {InUnitRange(std::abs(6 * hue - 3) - 1), InUnitRange(2 - std::abs(6 * hue - 2)),
          InUnitRange(2 - std::abs(6 * hue - 4))};
}

Color ToRgb(const Color& hsv, double = 0) {
  Color rgb = PureColor(hsv[0]);
  for (double& level : rgb) level = (1 - hsv[1] + hsv[1] * level) * hsv[2];
  return rgb;
}

// Keeps the lowest and highest levels, so that it also works on negative ones.
Color TurnHue(const Color& rgb, double delta) {
  const double hue = ToHsv(rgb)[0] + delta;
  const double low = Lowest(rgb), high = Highest(rgb);
  Color turned = PureColor(hue - std::floor(hue));
  for (double& level : turned) level = low + level * (high - low);
  return turned;
}

Color ScaleSaturation(const Color& rgb, double scale) {
  Color hsv = ToHsv(rgb);
  hsv[1] = InUnitRange(hsv[1] * scale);
  return ToRgb(hsv);
}

template <Color (*kMap)(const Color&, double parameter)>
Status MapColors(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  GN_ASSIGN_OR_RETURN(const double parameter,
                      context.num_inputs() > 1 ? context.RealInput(1) : StatusOr<double>(0));
  const DType dtype = context.input(0).dtype() == DType::kDouble ? DType::kDouble : DType::kFloat;
  GN_ASSIGN_OR_RETURN(const Tensor image, context.InputAs(0, dtype));
  context.output(0).Reset();
  GN_ASSIGN_OR_RETURN(Tensor result, context.Scratch(dtype, image.shape()));
  const auto map = [&]<typename T>(const T* in, T* out) {
    context.pool().ParallelFor(image.size() / 3, 10, [=](int64_t begin, int64_t end) {
      Vectorized([=] {
        for (int64_t i = begin; i < end; ++i) {
          const Color color = kMap({in[3 * i], in[3 * i + 1], in[3 * i + 2]}, parameter);
          for (int c = 0; c < 3; ++c) out[3 * i + c] = static_cast<T>(color[c]);
        }
      });
    });
  };
  dtype == DType::kFloat ? map(image.data<float>(), result.mutable_data<float>())
                         : map(image.data<double>(), result.mutable_data<double>());
  return context.SetOutputConverted(0, result);
}

Status AdjustContrast(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  GN_ASSIGN_OR_RETURN(const double factor, context.RealInput(1));
  GN_ASSIGN_OR_RETURN(const Tensor images, context.InputAs(0, DType::kFloat));
  if (images.size() == 0) return OkStatus();
  context.output(0).Reset();
  GN_ASSIGN_OR_RETURN(Tensor result, context.Scratch(DType::kFloat, images.shape()));
  const int64_t channels = images.dim(-1), pixels = images.dim(-2) * images.dim(-3);
  // Several pixels make a row, so that few channels still fill vectors.
  const int64_t size = pixels * channels, width = std::max<int64_t>(256 / channels, 1) * channels;
  const auto adjust = [=](const float* in, float* out) {
    std::vector<double> means(width);
    Vectorized([&] {
      for (int64_t first = 0; first < size; first += width) {
        MapBlock(means.data(), std::min(width, size - first), std::plus<double>(), means.data(),
                 in + first);
      }
      for (int64_t i = channels; i < width; ++i) means[i % channels] += means[i];
      for (int64_t i = 0; i < width; ++i)
        means[i] = i < channels ? means[i] / pixels : means[i - channels];
      for (int64_t first = 0; first < size; first += width) {
        MapBlock(
            out + first, std::min(width, size - first),
            [factor](float x, double mean) { return (x - mean) * factor + mean; }, in + first,
            means.data());
      }
    });
  };
  context.pool().ParallelFor(images.size() / size, size, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      adjust(images.data<float>() + i * size, result.mutable_data<float>() + i * size);
    }
  });
  return context.SetOutputConverted(0, result);
}

}  // namespace

void RegisterColorKernels(KernelRegistry& kernels) {
  kernels.Add("RGBToHSV", MapColors<ToHsv>);
  kernels.Add("HSVToRGB", MapColors<ToRgb>);
  kernels.Add("AdjustHue", MapColors<TurnHue>);
  kernels.Add("AdjustSaturation", MapColors<ScaleSaturation>);
  kernels.Add("AdjustContrastv2", AdjustContrast);
}

}  // namespace grapnel

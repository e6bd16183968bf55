// Resizing and its gradients. Every method is separable, so it comes down to taps along one axis.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/kernel_scope.h"
#include "kernels/cpu/image/resample.h"
#include "runtime/kernel.h"

namespace grapnel {
namespace {

// Maps output positions to source positions. The arithmetic is in float because TensorFlow's is,
// and a position's rounding decides which pixel is read.
struct Axis {
  Axis(const KernelContext& context, int index, int64_t from, int64_t to)
      : index(index),
        from(from),
        to(to),
        align_corners(context.attr("align_corners").boolean()),
        half_pixel(context.attr("half_pixel_centers").boolean()),
        scale(align_corners && from > 1 && to > 1 ? static_cast<float>(from - 1) / (to - 1)
                                                  : static_cast<float>(from) / to) {}

  float Source(int64_t at) const { return half_pixel ? (at + 0.5f) * scale - 0.5f : at * scale; }
  int64_t Clamp(float at) const { return std::clamp<double>(at, 0, from - 1); }

  int index;  // 0 for rows, 1 for columns.
  int64_t from, to;
  bool align_corners, half_pixel;
  float scale;
};

using TapsFunction = StatusOr<AxisTaps> (*)(const KernelContext&, const Axis&);

std::vector<Lerp> Lerps(const Axis& axis) {
  std::vector<Lerp> lerps(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const float at = axis.Source(i);
    lerps[i] = {axis.Clamp(std::floor(at)), axis.Clamp(std::ceil(at)), at - std::floor(at)};
  }
  return lerps;
}

StatusOr<AxisTaps> LinearTaps(const KernelContext&, const Axis& axis) {
  AxisTaps taps;
  for (const auto [low, high, fraction] : Lerps(axis)) {
    taps.push_back({{low, 1 - fraction}, {high, fraction}});
  }
  return taps;
}

StatusOr<AxisTaps> NearestTaps(const KernelContext&, const Axis& axis) {
  AxisTaps taps(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const float at = (axis.half_pixel ? i + 0.5f : i) * axis.scale;
    taps[i] = {{axis.Clamp(axis.align_corners ? std::round(at) : std::floor(at)), 1}};
  }
  return taps;
}

void Normalize(std::vector<SampleWeight>& taps) {
  float sum = 0;
  for (const SampleWeight& tap : taps) sum += tap.weight;
  if (std::abs(sum) < 1000 * std::numeric_limits<float>::min()) return;
  for (SampleWeight& tap : taps) tap.weight /= sum;
}

// Keys' cubic convolution kernel with parameter `a`.
float Cubic(float x, float a) {
  if (x >= 2) return 0;
  return x > 1 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : ((a + 2) * x - (a + 3)) * x * x + 1;
}

StatusOr<AxisTaps> CubicTaps(const KernelContext&, const Axis& axis) {
  constexpr float kPhases = 1024;  // TensorFlow reads its weights from a table of this size.
  AxisTaps taps(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const float base = std::floor(axis.Source(i));
    const float phase = std::rint((axis.Source(i) - base) * kPhases) / kPhases;
    for (int offset = -1; offset <= 2; ++offset) {
      const int64_t source = axis.Clamp(base + offset);
      if (axis.half_pixel && source != base + offset) continue;
      taps[i].push_back({source, Cubic(std::abs(offset - phase), axis.half_pixel ? -0.5 : -0.75)});
    }
    if (axis.half_pixel) Normalize(taps[i]);
  }
  return taps;
}

StatusOr<AxisTaps> AreaTaps(const KernelContext&, const Axis& axis) {
  AxisTaps taps(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    const float begin = i * axis.scale, end = (i + 1) * axis.scale;
    for (auto cell = static_cast<int64_t>(begin); cell < std::ceil(end); ++cell) {
      const float covered = std::min<float>(cell + 1, end) - std::max<float>(cell, begin);
      taps[i].push_back({axis.Clamp(cell), covered / axis.scale});
    }
  }
  return taps;
}

template <int kRadius>
float Lanczos(float x) {
  const float angle = std::numbers::pi_v<float> * x;
  if (x > kRadius) return 0;
  return x <= 1e-3f ? 1 : kRadius * std::sin(angle) * std::sin(angle / kRadius) / (angle * angle);
}

float Mitchell(float x) {
  if (x >= 2) return 0;
  if (x >= 1) return ((-7 / 18.0f * x + 2) * x - 10 / 3.0f) * x + 16 / 9.0f;
  return (7 / 6.0f * x - 2) * x * x + 8 / 9.0f;
}

struct Filter {
  absl::string_view name;
  float radius;
  float (*weight)(float distance);
};

constexpr Filter kFilters[] = {
    {"lanczos1", 1, Lanczos<1>},
    {"lanczos3", 3, Lanczos<3>},
    {"lanczos5", 5, Lanczos<5>},
    {"gaussian", 1.5, [](float x) { return x >= 1.5f ? 0 : std::exp(-2 * x * x); }},
    {"box", 1, [](float x) { return x == 0.5f ? 0.5f : static_cast<float>(x < 0.5f); }},
    {"triangle", 1, [](float x) { return std::max(1 - x, 0.0f); }},
    {"keyscubic", 2, [](float x) { return Cubic(x, -0.5); }},
    {"mitchellcubic", 2, Mitchell},
};

StatusOr<AxisTaps> FilterTaps(const KernelContext& context, const Axis& axis) {
  const absl::string_view name = context.attr("kernel_type").string();
  const Filter* filter = std::ranges::find(kFilters, name, &Filter::name);
  GN_REQUIRE(filter != std::end(kFilters), "unknown kernel_type '", name, "'");
  const float step = 1 / context.input(2).data<float>()[axis.index];
  const float shift = -step * context.input(3).data<float>()[axis.index];
  GN_REQUIRE(step > 0 && std::isfinite(shift), "scale must be positive and translation finite");
  const float spread = context.attr("antialias").boolean() ? std::max(step, 1.0f) : 1;
  AxisTaps taps(axis.to);
  for (int64_t i = 0; i < axis.to; ++i) {
    PollCancellation();
    const float center = (i + 0.5f) * step + shift;
    if (!(center >= 0 && center <= axis.from)) continue;
    const int64_t first = axis.Clamp(std::ceil(center - filter->radius * spread - 0.5f));
    const int64_t last = axis.Clamp(std::floor(center + filter->radius * spread - 0.5f));
    for (int64_t source = first; source <= last; ++source) {
      taps[i].push_back({source, filter->weight(std::abs((source + 0.5f - center) / spread))});
    }
    Normalize(taps[i]);
  }
  return taps;
}

// The taps of the adjoint map, which a gradient applies.
AxisTaps Transposed(const AxisTaps& taps, int64_t sources) {
  AxisTaps transposed(sources);
  for (int64_t i = 0; i < std::ssize(taps); ++i) {
    for (const SampleWeight& tap : taps[i]) transposed[tap.source].push_back({i, tap.weight});
  }
  return transposed;
}

Status AllocateResized(KernelContext& context) {
  GN_REQUIRE(
      !context.attr("align_corners").boolean() || !context.attr("half_pixel_centers").boolean(),
      "align_corners and half_pixel_centers exclude each other");
  return context.AllocateInferredOutputs();
}

// Calls `rows(source image, first row, end row, output image)` over the batch, in parallel.
template <typename T, typename Out = T, typename Rows>
void ForEachRowRange(KernelContext& context, const Tensor& images, Tensor& output,
                     const Rows& rows) {
  const int64_t batch = output.dim(0), height = output.dim(1);
  const int64_t source_size = images.byte_size() / sizeof(T) / batch;
  const int64_t output_size = output.byte_size() / sizeof(Out) / batch;
  const double row_cost = 2.0 * output.dim(2) * output.dim(3);
  context.pool().ParallelFor(batch * height, row_cost, [&](int64_t begin, int64_t end) {
    for (int64_t image = begin / height; image * height < end; ++image) {
      rows(images.data<T>() + image * source_size, std::max<int64_t>(begin - image * height, 0),
           std::min(end - image * height, height),
           output.mutable_data<Out>() + image * output_size);
    }
  });
}

// A float tensor to compute output 0 in: the output itself, where it has that type.
StatusOr<Tensor> FloatResult(KernelContext& context) {
  if (context.output_type(0) == DType::kFloat) return context.output(0);
  return context.Scratch(DType::kFloat, context.output(0).shape());
}

template <TapsFunction kTaps, bool kIsGradient = false>
Status Resample(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateResized(context));
  if (context.output(0).size() == 0) return OkStatus();
  GN_ASSIGN_OR_RETURN(const Tensor images, context.InputAs(0, DType::kFloat));
  GN_ASSIGN_OR_RETURN(Tensor result, FloatResult(context));
  AxisTaps taps[2];
  for (int i : {0, 1}) {
    int64_t from = images.dim(i + 1), to = result.dim(i + 1);
    if (kIsGradient) std::swap(from, to);
    GN_ASSIGN_OR_RETURN(taps[i], kTaps(context, Axis(context, i, from, to)));
    if (kIsGradient) taps[i] = Transposed(taps[i], from);
  }
  ForEachRowRange<float>(
      context, images, result, [&](const float* source, int64_t begin, int64_t end, float* output) {
        ResampleRows(source, images.dim(2), images.dim(3), taps[0], taps[1], begin, end, output);
      });
  return context.SetOutputConverted(0, result);
}

Status ResizeBilinear(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateResized(context));
  for (int i = 1; i < context.num_outputs(); ++i) context.output(i) = context.input(i + 1);
  if (context.output(0).size() == 0) return OkStatus();
  // A photograph is mostly skipped, so converting all of it would take longer than the rest.
  const bool reads_bytes = context.input(0).dtype() == DType::kUint8;
  GN_ASSIGN_OR_RETURN(const Tensor images,
                      context.InputAs(0, reads_bytes ? DType::kUint8 : DType::kFloat));
  if (images.shape() == context.output(0).shape()) return context.SetOutputConverted(0, images);
  GN_ASSIGN_OR_RETURN(Tensor result, FloatResult(context));
  const std::vector<Lerp> rows = Lerps(Axis(context, 0, images.dim(1), result.dim(1)));
  const std::vector<Lerp> columns = Lerps(Axis(context, 1, images.dim(2), result.dim(2)));
  const auto interpolate = [&](const auto* source, int64_t begin, int64_t end, float* output) {
    InterpolateRows(source, images.dim(2), images.dim(3), rows, columns, begin, end, output);
  };
  reads_bytes ? ForEachRowRange<uint8_t, float>(context, images, result, interpolate)
              : ForEachRowRange<float>(context, images, result, interpolate);
  return context.SetOutputConverted(0, result);
}

Status ResizeNearest(KernelContext& context) {
  const Tensor& images = context.input(0);
  GN_REQUIRE(IsPlain(images.dtype()), "cannot resize ", images.dtype(), " elements");
  GN_RETURN_IF_ERROR(AllocateResized(context));
  Tensor& result = context.output(0);
  if (result.size() == 0) return OkStatus();
  const AxisTaps rows = *NearestTaps(context, Axis(context, 0, images.dim(1), result.dim(1)));
  const AxisTaps columns = *NearestTaps(context, Axis(context, 1, images.dim(2), result.dim(2)));
  const int64_t pixel_bytes = images.dim(3) * SizeOf(images.dtype());
  ForEachRowRange<char>(
      context, images, result, [&](const char* source, int64_t begin, int64_t end, char* output) {
        CopyNearestRows(source, images.dim(2), pixel_bytes, rows, columns, begin, end, output);
      });
  return OkStatus();
}

}  // namespace

void RegisterResizeKernels(KernelRegistry& kernels) {
  kernels.Add("ResizeBilinear", ResizeBilinear);
  kernels.Add("QuantizedResizeBilinear", ResizeBilinear);
  kernels.Add("ResizeNearestNeighbor", ResizeNearest);
  kernels.Add("ResizeBicubic", Resample<CubicTaps>);
  kernels.Add("ResizeArea", Resample<AreaTaps>);
  kernels.Add("ScaleAndTranslate", Resample<FilterTaps>);
  kernels.Add("ResizeBilinearGrad", Resample<LinearTaps, true>);
  kernels.Add("ResizeNearestNeighborGrad", Resample<NearestTaps, true>);
  kernels.Add("ResizeBicubicGrad", Resample<CubicTaps, true>);
  kernels.Add("ScaleAndTranslateGrad", Resample<FilterTaps, true>);
}

}  // namespace grapnel

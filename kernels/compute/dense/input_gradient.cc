// The input positions that are equal modulo the stride form a phase. They all lie under the same
// taps, so a phase's gradient is a convolution of the output's without strides, and without zeros
// between its pixels.
#include <map>
#include <numeric>

#include "base/kernel_scope.h"
#include "kernels/compute/dense/convolution.h"
#include "kernels/compute/dense/convolution_gradients.h"
#include "kernels/compute/dense/image_layout.h"
#include "kernels/compute/dense/microkernels.h"
#include "kernels/compute/dense/partition.h"
#include "kernels/compute/dense/tasks.h"

namespace grapnel {
namespace {

// Along one axis. Its position i lies under each tap of the window at output position i + shift.
struct Phase {
  struct Tap {
    int64_t index, shift;
  };

  int64_t first = 0;  // On the input.
  int64_t size = 0;
  std::vector<Tap> taps;  // With falling shifts.
};

// Those that lie under any tap, by their first position.
std::map<int64_t, Phase> PhasesOf(const WindowAxis& axis) {
  std::map<int64_t, Phase> phases;
  for (int64_t tap = 0; tap < axis.window; ++tap) {
    const int64_t position = axis.InputAt(0, tap), remainder = position % axis.stride;
    const int64_t first = remainder < 0 ? remainder + axis.stride : remainder;
    if (first >= axis.input) continue;
    const int64_t size = (axis.input - first - 1) / axis.stride + 1;
    const int64_t shift = (first - position) / axis.stride;
    if (shift >= axis.output || shift + size <= 0) continue;
    Phase& phase = phases.try_emplace(first, Phase{first, size}).first->second;
    phase.taps.push_back({tap, shift});
  }
  return phases;
}

// A GEMM for each phase and group, whose rows are windows on the output's gradient.
class DenseGradient {
 public:
  DenseGradient(const WindowGeometry& geometry, const float* filter, float* result,
                const StepEnvironment& step)
      : geometry_(geometry),
        filter_(filter),
        result_(result),
        step_(step),
        image_{.batch = geometry.batch, .in_channels = geometry.out_channels} {
    for (int a = 0; a < kSpatialAxes; ++a) {
      phases_[a] = PhasesOf(geometry.axes[a]);
      WindowAxis& axis = image_.axes[a];
      axis.input = geometry.axes[a].output;
      for (const auto& [first, phase] : phases_[a]) {
        axis.pad_before = std::max(axis.pad_before, -phase.taps.back().shift);
        axis.pad_after = std::max(axis.pad_after, phase.taps[0].shift + phase.size - axis.input);
      }
      origin_[a] = axis.pad_before;
    }
  }

  Status Compute(const float* gradient) {
    Tensor padded;
    if (image_.is_padded()) {
      GN_ASSIGN_OR_RETURN(padded, AddPadding(gradient, image_, step_));
      gradient = padded.data<float>();
    }
    if (!CoversInput()) {
      const int64_t size = geometry_.batch * geometry_.input_pixels() * geometry_.in_channels;
      step_.pool->ParallelFor(size, 0.25, [&](int64_t begin, int64_t end) {
        std::fill(result_ + begin, result_ + end, 0.0F);
      });
    }
    for (const auto& z : phases_[0]) {
      for (const auto& y : phases_[1]) {
        for (const auto& x : phases_[2]) {
          GN_RETURN_IF_ERROR(step_.cancellation->Check());
          GN_RETURN_IF_ERROR(ComputePhase(z.second, y.second, x.second, gradient));
        }
      }
    }
    return OkStatus();
  }

 private:
  bool CoversInput() const {
    for (int a = 0; a < kSpatialAxes; ++a) {
      const WindowAxis& axis = geometry_.axes[a];
      if (std::ssize(phases_[a]) < std::min(axis.stride, axis.input)) return false;
    }
    return true;
  }

  PatchLayout PatchesOf(const Phase& z, const Phase& y, const Phase& x) const {
    const int64_t pixel = geometry_.out_channels, row = image_.axes[2].input * pixel;
    const int64_t plane = image_.axes[1].input * row;
    const int64_t tap_size = geometry_.in_channels / geometry_.groups * geometry_.out_channels;
    PatchLayout patches = {{geometry_.batch, z.size, y.size, x.size},
                           {image_.axes[0].input * plane, plane, row, pixel}};
    for (const Phase::Tap& i : z.taps) {
      for (const Phase::Tap& j : y.taps) {
        for (const Phase::Tap& k : x.taps) {
          patches.run_offsets.push_back((origin_[0] + i.shift) * plane +
                                        (origin_[1] + j.shift) * row +
                                        (origin_[2] + k.shift) * pixel);
          const int64_t tap_row = i.index * geometry_.axes[1].window + j.index;
          patches.b_offsets.push_back((tap_row * geometry_.axes[2].window + k.index) * tap_size);
        }
      }
    }
    return patches;
  }

  Status ComputePhase(const Phase& z, const Phase& y, const Phase& x, const float* gradient) const {
    const int64_t pixels = z.size * y.size * x.size, channels = geometry_.in_channels;
    const int64_t inputs = channels / geometry_.groups;
    const int64_t outputs = geometry_.out_channels / geometry_.groups;
    Tensor compact;
    if (pixels < geometry_.input_pixels()) {
      GN_ASSIGN_OR_RETURN(
          compact,
          Tensor::Allocate(DType::kFloat, {geometry_.batch, pixels, channels}, *step_.allocator));
    }
    float* c = compact.valid() ? compact.mutable_data<float>() : result_;
    const PatchLayout patches = PatchesOf(z, y, x);
    const auto group_gemm = [&](int64_t group) {
      return Gemm{.m = geometry_.batch * pixels,
                  .k = std::ssize(patches.run_offsets) * outputs,
                  .n = inputs,
                  .a = {gradient + group * outputs},
                  .b = {filter_ + group * outputs, 1, geometry_.out_channels},
                  .c = c + group * inputs,
                  .c_row_stride = channels,
                  .patches = &patches};
    };
    GN_RETURN_IF_ERROR(
        MultiplyEach(geometry_.groups, group_gemm, *step_.pool, *step_.cancellation));
    if (compact.valid()) Interleave(z, y, x, c);
    return OkStatus();
  }

  void Interleave(const Phase& z, const Phase& y, const Phase& x, const float* compact) const {
    const int64_t channels = geometry_.in_channels, length = x.size * channels;
    const auto copy_rows = [&](int64_t begin, int64_t end) {
      const auto& [depth, height, width] = geometry_.axes;
      for (int64_t row = begin; row < end; ++row) {
        const int64_t plane =
            row / y.size / z.size * depth.input + z.first + row / y.size % z.size * depth.stride;
        const int64_t line = plane * height.input + y.first + row % y.size * height.stride;
        for (int64_t i = 0; i < x.size; ++i) {
          std::copy_n(compact + row * length + i * channels, channels,
                      result_ + (line * width.input + x.first + i * width.stride) * channels);
        }
      }
    };
    step_.pool->ParallelFor(geometry_.batch * z.size * y.size, length / 2.0, copy_rows);
  }

  const WindowGeometry& geometry_;
  const float* const filter_;
  float* const result_;
  const StepEnvironment& step_;
  std::map<int64_t, Phase> phases_[kSpatialAxes];
  WindowGeometry image_;          // The output's gradient, as an input that covers every shift.
  int64_t origin_[kSpatialAxes];  // Where the output starts in that.
};

// With a channel for each filter. Each pixel is one sum over the taps that it lies under.
class DepthwiseGradient {
 public:
  DepthwiseGradient(const WindowGeometry& geometry, const float* filter, const float* gradient)
      : height_(geometry.axes[1]),
        width_(geometry.axes[2]),
        channels_(geometry.out_channels),
        filter_(filter),
        gradient_(gradient),
        rows_(PhasesOf(height_)),
        columns_(PhasesOf(width_)) {}

  // The rows count through the whole batch.
  void ComputeRows(IndexRange rows, float* result) const {
    const auto sum = ActiveMicrokernels().sum_pixel_products;
    const int64_t length = width_.input * channels_;
    const bool has_gaps = std::ssize(columns_) < std::min(width_.stride, width_.input);
    Terms terms;
    CancellationPoller poller;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t y = row % height_.input;
      const auto found = rows_.find(y % height_.stride);
      float* line = result + row * length;
      if (has_gaps || found == rows_.end()) std::fill_n(line, length, 0.0F);
      if (found == rows_.end()) continue;
      const float* image =
          gradient_ + row / height_.input * height_.output * width_.output * channels_;
      const Taps down = OnOutput(found->second, y / height_.stride, height_);
      for (const auto& [first, phase] : columns_) {
        Taps listed;
        for (int64_t i = 0; i < phase.size; ++i) {
          const Taps across = OnOutput(phase, i, width_);
          if (across.begin() != listed.begin() || across.end() != listed.end()) {
            List(down, y / height_.stride, listed = across, terms);
          }
          poller.Count(std::ssize(terms.pixels) * channels_);
          sum({image + i * channels_, filter_, terms.pixels.data(), terms.weights.data(),
               std::ssize(terms.pixels), channels_, nullptr,
               line + (first + i * width_.stride) * channels_});
        }
      }
    }
  }

 private:
  using Taps = absl::Span<const Phase::Tap>;
  struct Terms {
    std::vector<int64_t> pixels, weights;
  };

  static Taps OnOutput(const Phase& phase, int64_t position, const WindowAxis& axis) {
    Taps taps = phase.taps;
    while (!taps.empty() && position + taps.front().shift >= axis.output) taps.remove_prefix(1);
    while (!taps.empty() && position + taps.back().shift < 0) taps.remove_suffix(1);
    return taps;
  }

  void List(Taps down, int64_t y, Taps across, Terms& terms) const {
    terms.pixels.clear();
    terms.weights.clear();
    for (const Phase::Tap& j : down) {
      for (const Phase::Tap& k : across) {
        terms.pixels.push_back(((y + j.shift) * width_.output + k.shift) * channels_);
        terms.weights.push_back((j.index * width_.window + k.index) * channels_);
      }
    }
  }

  const WindowAxis height_, width_;
  const int64_t channels_;
  const float *const filter_, *const gradient_;
  const std::map<int64_t, Phase> rows_, columns_;
};

// Without strides it is a convolution by the reversed filter, whose loops share their loads.
Status ConvolveByReversed(const WindowGeometry& geometry, const float* filter,
                          const float* gradient, float* result, const StepEnvironment& step) {
  const int64_t taps = geometry.taps(), channels = geometry.out_channels;
  GN_ASSIGN_OR_RETURN(Tensor reversed,
                      Tensor::Allocate(DType::kFloat, {taps, channels}, *step.allocator));
  for (int64_t tap = 0; tap < taps; ++tap) {
    std::copy_n(filter + tap * channels, channels,
                reversed.mutable_data<float>() + (taps - 1 - tap) * channels);
  }
  Convolution convolution = {geometry, gradient, reversed.data<float>(), result};
  convolution.geometry.in_channels = convolution.geometry.groups = channels;
  for (WindowAxis& axis : convolution.geometry.axes) {
    std::swap(axis.input, axis.output);
    axis.pad_before = axis.extent() - 1 - axis.pad_before;
    axis.pad_after = axis.extent() - 1 - axis.pad_after;
  }
  return ConvolveDepthwise(convolution, step);
}

Status GradientOfEachFilter(const WindowGeometry& geometry, const float* filter,
                            const float* gradient, float* result, const StepEnvironment& step) {
  const auto reverses = [](const WindowAxis& axis) {
    return axis.stride == 1 && std::max(axis.pad_before, axis.pad_after) < axis.extent();
  };
  if (std::ranges::all_of(geometry.axes, reverses)) {
    return ConvolveByReversed(geometry, filter, gradient, result, step);
  }
  const DepthwiseGradient depthwise(geometry, filter, gradient);
  const double cost = geometry.axes[2].input * (20 + geometry.out_channels / 4.0);
  return RunRanges(*step.pool, *step.cancellation, geometry.batch * geometry.axes[1].input, cost,
                   [&](int64_t begin, int64_t end) {
                     depthwise.ComputeRows({begin, end}, result);
                   });
}

}  // namespace

Status InputGradient(const WindowGeometry& geometry, const float* filter, const float* gradient,
                     float* input_gradient, const StepEnvironment& step) {
  if (!IsDepthwise(geometry)) {
    return DenseGradient(geometry, filter, input_gradient, step).Compute(gradient);
  }
  const int64_t times = geometry.out_channels / geometry.in_channels;
  if (times == 1) return GradientOfEachFilter(geometry, filter, gradient, input_gradient, step);
  const int64_t count = geometry.batch * geometry.input_pixels() * geometry.in_channels;
  GN_ASSIGN_OR_RETURN(Tensor each,
                      Tensor::Allocate(DType::kFloat, {count, times}, *step.allocator));
  float* terms = each.mutable_data<float>();
  GN_RETURN_IF_ERROR(GradientOfEachFilter(geometry, filter, gradient, terms, step));
  step.pool->ParallelFor(count, times, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      input_gradient[i] = std::accumulate(terms + i * times, terms + (i + 1) * times, 0.0F);
    }
  });
  return OkStatus();
}

}  // namespace grapnel

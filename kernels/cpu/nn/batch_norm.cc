// Batch normalization, local response normalization, and their gradients.
#include <algorithm>
#include <cmath>

#include "base/kernel_scope.h"
#include "kernels/compute/dense/channel_loops.h"
#include "kernels/compute/dense/partition.h"
#include "kernels/compute/dense/tasks.h"
#include "kernels/compute/simd/float_loops.h"
#include "kernels/cpu/nn/channels_last.h"

namespace grapnel {
namespace {

// Checks the inputs, and allocates the outputs other than the image.
StatusOr<ChannelsLast> Prepare(KernelContext& context) {
  for (int i = 0; i < context.num_inputs(); ++i) {
    const DType dtype = context.input(i).dtype();
    if (dtype != DType::kFloat) return Unimplemented("no kernel for ", dtype, " elements");
  }
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  context.output(0).Reset();
  return ChannelsLast(context, context.attr("data_format").string().starts_with("NC"));
}

const float* Floats(const KernelContext& context, int input) {
  return context.input(input).data<float>();
}

// Sets output 0 to (input 0 - mean) / sqrt(variance + epsilon) * scale + offset, from `x`, which is
// input 0 with its channels last. A null `scale` is one.
Status Normalize(KernelContext& context, const ChannelsLast& layout, Tensor x, const float* mean,
                 const float* variance, float epsilon, const float* scale, const float* offset) {
  std::vector<float> factors(x.dim(-1));
  for (size_t c = 0; c < factors.size(); ++c) {
    factors[c] = (scale ? scale[c] : 1) / std::sqrt(variance[c] + epsilon);
  }
  const float* values = x.data<float>();
  // Dropping the input may leave `x` as the only owner, to be overwritten.
  if (context.is_expiring(0)) context.TakeInput(0);
  GN_ASSIGN_OR_RETURN(Tensor y, x.is_unique() ? x : context.Scratch(DType::kFloat, x.shape()));
  AddScaled({values, mean, factors.data()}, nullptr, offset, y, context.pool());
  return layout.SetOutput(0, std::move(y));
}

// Outputs 1 and 2 are the running mean and variance; 3 and 4 are the statistics that were applied.
void MeasureBatch(KernelContext& context, const Tensor& x) {
  const int64_t channels = x.dim(-1);
  const double pixels = static_cast<double>(x.size()) / std::max<int64_t>(1, channels);
  float* mean = context.output(3).mutable_data<float>();
  float* variance = context.output(4).mutable_data<float>();
  std::fill_n(mean, channels, 0.0F);
  const ChannelSums plain = SumChannels(x, mean, x, mean, context.pool());
  for (int64_t c = 0; c < channels; ++c) mean[c] = plain.x[c] / pixels;
  const ChannelSums centered = SumChannels(x, mean, x, mean, context.pool());
  const float weight = context.attr("exponential_avg_factor").real();
  const auto blend = [&](int input, int64_t c, float value) {
    return weight == 1 ? value : (1 - weight) * Floats(context, input)[c] + weight * value;
  };
  for (int64_t c = 0; c < channels; ++c) {
    variance[c] = centered.xy[c] / pixels;
    const float unbiased = variance[c] * (pixels / std::max(1.0, pixels - 1));
    context.output(1).mutable_data<float>()[c] = blend(3, c, mean[c]);
    context.output(2).mutable_data<float>()[c] = blend(4, c, unbiased);
  }
}

Status FusedBatchNorm(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const ChannelsLast layout, Prepare(context));
  GN_ASSIGN_OR_RETURN(Tensor x, layout.Input(0));
  if (context.attr("is_training").boolean()) {
    MeasureBatch(context, x);
  } else {
    context.output(1) = context.output(3) = context.input(3);
    context.output(2) = context.output(4) = context.input(4);
  }
  if (context.num_outputs() > 5) {
    GN_RETURN_IF_ERROR(context.AllocateOutput(5, {}));
    *context.output(5).mutable_data<float>() = 0;
  }
  return Normalize(context, layout, std::move(x), context.output(3).data<float>(),
                   context.output(4).data<float>(), context.attr("epsilon").real(),
                   Floats(context, 1), Floats(context, 2));
}

Status GlobalNormalization(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const ChannelsLast layout, Prepare(context));
  const bool scales = context.attr("scale_after_normalization").boolean();
  return Normalize(context, layout, context.input(0), Floats(context, 1), Floats(context, 2),
                   context.attr("variance_epsilon").real(), scales ? Floats(context, 4) : nullptr,
                   Floats(context, 3));
}

// With r = 1 / sqrt(variance + epsilon), dx = scale * r * dy. In training the statistics depend on
// x too, which takes mean(dy) + (x - mean) * r² * mean(dy * (x - mean)) from dy.
Status FusedBatchNormGrad(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const ChannelsLast layout, Prepare(context));
  GN_ASSIGN_OR_RETURN(const Tensor dy, layout.Input(0));
  GN_ASSIGN_OR_RETURN(const Tensor x, layout.Input(1));
  const float *scale = Floats(context, 2), *mean = Floats(context, 3),
              *variance = Floats(context, 4);
  const int64_t channels = x.dim(-1);
  const double pixels = static_cast<double>(x.size()) / std::max<int64_t>(1, channels);
  const float epsilon = context.attr("epsilon").real();
  const bool training = context.attr("is_training").boolean();
  const std::vector<float> zeros(channels);
  const ChannelSums sums = SumChannels(dy, zeros.data(), x, mean, context.pool());
  std::vector<float> dy_center(channels), dy_scale(channels), x_scale(channels);
  for (int64_t c = 0; c < channels; ++c) {
    const double r = 1 / std::sqrt(double{variance[c]} + epsilon);
    context.output(1).mutable_data<float>()[c] = sums.xy[c] * r;
    context.output(2).mutable_data<float>()[c] = sums.x[c];
    dy_center[c] = training ? sums.x[c] / pixels : 0;
    dy_scale[c] = scale[c] * r;
    x_scale[c] = -scale[c] * r * r * r * sums.xy[c] / pixels;
  }
  GN_ASSIGN_OR_RETURN(Tensor dx, context.Scratch(DType::kFloat, x.shape()));
  const ScaledImage through_statistics = {x.data<float>(), mean, x_scale.data()};
  AddScaled({dy.data<float>(), dy_center.data(), dy_scale.data()},
            training ? &through_statistics : nullptr, zeros.data(), dx, context.pool());
  return layout.SetOutput(0, std::move(dx));
}

// Divides each value by (bias + alpha * the sum of its neighbours' squares) to the power beta.
class ResponseNorm {
 public:
  explicit ResponseNorm(const KernelContext& context)
      : channels_(context.input(0).dim(-1)),
        radius_(std::min(channels_, context.attr("depth_radius").integer())),
        bias_(context.attr("bias").real()),
        alpha_(context.attr("alpha").real()),
        beta_(context.attr("beta").real()) {}

  void Apply(const float* x, float* y) const {
    FindBases(x, y);
    MapFloats(log_, y, y, channels_);
    MapFloats(multiply_, y, -beta_, y, channels_);
    MapFloats(exp_, y, y, channels_);
    MapFloats(multiply_, x, y, y, channels_);
  }

  void Differentiate(const float* dy, const float* x, const float* y, float* dx) const {
    std::vector<float> bases(channels_);
    FindBases(x, bases.data());
    std::fill_n(dx, channels_, 0.0F);
    CancellationPoller poller;
    for (int64_t c = 0; c < channels_; ++c) {
      poller.Count(radius_ + 1);
      dx[c] += dy[c] * std::pow(bases[c], -beta_);
      const float factor = -2 * alpha_ * beta_ * dy[c] * y[c] / bases[c];
      const IndexRange neighbours = NeighboursOf(c);
      for (int64_t i = neighbours.begin; i < neighbours.end; ++i) dx[i] += factor * x[i];
    }
  }

  // Calls `body` with the index of each pixel's first element.
  Status ForEachPixel(KernelContext& context, absl::FunctionRef<void(int64_t)> body) const {
    const int64_t pixels = context.input(0).size() / std::max<int64_t>(1, channels_);
    return RunRanges(context.pool(), *context.step().cancellation, pixels,
                     channels_ * (4.0 + 2 * radius_), [&](int64_t begin, int64_t end) {
                       for (int64_t pixel = begin; pixel < end; ++pixel) body(pixel * channels_);
                     });
  }

 private:
  IndexRange NeighboursOf(int64_t c) const {
    return {std::max<int64_t>(0, c - radius_), std::min(channels_, c + radius_ + 1)};
  }

  void FindBases(const float* x, float* bases) const {
    CancellationPoller poller;
    // Zeros on both sides give every channel as many neighbours.
    constexpr int64_t kBlock = 1024;
    const int64_t margin = std::max<int64_t>(radius_, 0);
    absl::InlinedVector<float, kBlock> squares(channels_ + 2 * margin);
    if (radius_ >= 0) MapFloats(multiply_, x, x, squares.data() + margin, channels_);
    for (int64_t first = 0; first < channels_; first += kBlock) {
      const int64_t count = std::min(kBlock, channels_ - first);
      poller.Count(count * (margin + 1));
      FloatRows().add_rows(squares.data() + first, 2 * margin + 1, 1, bases + first, count);
    }
    for (int64_t c = 0; c < channels_; ++c) bases[c] = bias_ + alpha_ * bases[c];
  }

  const int64_t channels_, radius_;
  const float bias_, alpha_, beta_;
  const FlatLoop log_ = FindFloatLoop(ScalarFunction::kLog),
                 exp_ = FindFloatLoop(ScalarFunction::kExp);
  const FlatLoop multiply_ = FindFloatLoop(ScalarFunction::kMul);
};

template <bool kGradient>
Status Lrn(KernelContext& context) {
  GN_RETURN_IF_ERROR(Prepare(context).status());
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, context.input(0).shape()));
  const ResponseNorm norm(context);
  return norm.ForEachPixel(context, [&](int64_t first) {
    float* result = context.output(0).mutable_data<float>() + first;
    const auto input = [&](int index) { return Floats(context, index) + first; };
    kGradient ? norm.Differentiate(input(0), input(1), input(2), result)
              : norm.Apply(input(0), result);
  });
}

}  // namespace

void RegisterBatchNormKernels(KernelRegistry& kernels) {
  for (const char* version : {"", "V2", "V3"}) {
    kernels.Add(Str("FusedBatchNorm", version), FusedBatchNorm, kHalvesAsFloat);
    kernels.Add(Str("FusedBatchNormGrad", version), FusedBatchNormGrad, kHalvesAsFloat);
  }
  kernels.Add("BatchNormWithGlobalNormalization", GlobalNormalization, kHalvesAsFloat);
  kernels.Add("LRN", Lrn<false>, kHalvesAsFloat);
  kernels.Add("LRNGrad", Lrn<true>, kHalvesAsFloat);
}

}  // namespace grapnel

// Pooling and its gradients. Only float32 has fast loops.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "kernels/compute/copy/copy.h"
#include "kernels/compute/dense/convolution.h"
#include "kernels/compute/dense/pooling.h"
#include "kernels/compute/dense/taps.h"
#include "kernels/cpu/bound_kernel.h"
#include "kernels/cpu/nn/channels_last.h"
#include "ops/nn/fused_dense.h"

namespace grapnel {
namespace {

constexpr int64_t kNoElement = -1;

// Where SAME windows leave some input over, TensorFlow's 3-D pooling skips half of that at the
// start. Its gradients and its other ops do not.
void CenterSparseWindows(WindowGeometry& geometry) {
  if (geometry.padding != Padding::kSame) return;
  for (WindowAxis& axis : geometry.axes) {
    const int64_t left_over = axis.input - (axis.output - 1) * axis.stride - axis.window;
    if (axis.output > 0 && left_over > 0) axis.pad_before = -(left_over / 2);
  }
}

// One call of a pooling op or of a gradient of one.
class Windows {
 public:
  // `input` is the shape of the forward op's input.
  static StatusOr<Windows> Over(KernelContext& context, int spatial_rank, const Shape& input) {
    const Attrs& attrs = context.node().attrs;
    const auto steps = [&](const char* name, int from_end) {
      const std::vector<int64_t>& values = attrs[name].integers();
      return context.node().spec->FindAttr(name)
                 ? Dims(values.begin(), values.end())
                 : context.input(context.num_inputs() - from_end).ToInts();
    };
    GN_ASSIGN_OR_RETURN(
        WindowGeometry geometry,
        PoolGeometry(attrs, spatial_rank, steps("ksize", 2), steps("strides", 1), input));
    if (spatial_rank == 3 && context.num_inputs() == 1) CenterSparseWindows(geometry);
    Windows windows(context, geometry);
    if (geometry.channel_window > 1) GN_RETURN_IF_ERROR(windows.TurnChannelsIntoWidth());
    return windows;
  }

  const WindowGeometry& geometry() const { return geometry_; }
  const ChannelsLast& layout() const { return layout_; }
  StatusOr<Tensor> AllocatePooled(DType dtype) const {
    return layout_.Allocate(dtype, pooled_shape_);
  }
  StatusOr<Tensor> ZerosLikeInput() const {
    GN_ASSIGN_OR_RETURN(Tensor zeros, layout_.Allocate(context_.output_type(0), input_shape_));
    FillWithZeros(zeros);
    return zeros;
  }

  // Calls `visit(pooled, input, taps)` with the indices of each element of each window.
  template <typename Visit>
  Status ForEachElement(const Visit& visit) const {
    const int64_t channels = geometry_.in_channels;
    if (channels == 0) return OkStatus();
    return ForEachTap(geometry_, *context_.step().cancellation, [&](const Tap& tap) {
      for (int64_t c = 0; c < channels; ++c) {
        visit(tap.output_pixel * channels + c, tap.input_pixel * channels + c, tap.taps_inside);
      }
    });
  }

  // For each pooled element, the index of the first largest one in its window of input 0.
  StatusOr<Tensor> FindMaxima() const {
    GN_ASSIGN_OR_RETURN(const Tensor input, layout_.Input(0));
    GN_ASSIGN_OR_RETURN(Tensor maxima, AllocatePooled(DType::kInt64));
    int64_t* best = maxima.mutable_data<int64_t>();
    std::fill_n(best, maxima.size(), kNoElement);
    GN_RETURN_IF_ERROR(Dispatch<float, double, int64_t, int8_t>(input.dtype(), [&]<typename T>() {
      const T* values = input.data<T>();
      return ForEachElement([&](int64_t pooled, int64_t i, int64_t) {
        if (best[pooled] == kNoElement || values[best[pooled]] < values[i]) best[pooled] = i;
      });
    }));
    return maxima;
  }

  // Sets output 0 to the elements of an input at `maxima`.
  Status OutputElementsAt(const Tensor& maxima, int input) const {
    GN_REQUIRE(std::ranges::count(maxima.values<int64_t>(), kNoElement) == 0,
               "a window lies wholly in the padding");
    GN_ASSIGN_OR_RETURN(const Tensor from, layout_.Input(input));
    GN_ASSIGN_OR_RETURN(Tensor result, AllocatePooled(from.dtype()));
    if (result.size() > 0) {
      GatherRows(from, {.rows = from.size()}, maxima.values<int64_t>(), result, context_.pool());
    }
    return layout_.SetOutput(0, std::move(result));
  }

  // Sets output 0 to zeros in the input's shape, plus the elements of an input at `maxima`.
  Status OutputSumsAt(const Tensor& maxima, int input) const {
    GN_ASSIGN_OR_RETURN(const Tensor gradient, layout_.Input(input));
    GN_ASSIGN_OR_RETURN(Tensor result, ZerosLikeInput());
    // Unsigned arithmetic wraps, to the same bits.
    const DType dtype = result.dtype() == DType::kInt64 ? DType::kUint64 : result.dtype();
    GN_RETURN_IF_ERROR(Dispatch<float, double, uint64_t>(dtype, [&]<typename T>() {
      for (int64_t i = 0; i < maxima.size(); ++i) {
        const int64_t to = maxima.data<int64_t>()[i];
        if (to != kNoElement) result.mutable_data<T>()[to] += gradient.data<T>()[i];
      }
      return OkStatus();
    }));
    return layout_.SetOutput(0, std::move(result));
  }

  // Sets output 0 to the float32 gradient for the input, from that for the output.
  Status OutputFloatGradient(Pooling pooling, int gradient_input) const {
    GN_ASSIGN_OR_RETURN(const Tensor gradient, layout_.Input(gradient_input));
    GN_ASSIGN_OR_RETURN(const Tensor input, pooling == Pooling::kMax ? layout_.Input(0) : Tensor());
    GN_ASSIGN_OR_RETURN(Tensor result, layout_.Allocate(DType::kFloat, input_shape_));
    GN_RETURN_IF_ERROR(
        PoolGradient(pooling, geometry_, input.valid() ? input.data<float>() : nullptr,
                     gradient.data<float>(), result.mutable_data<float>(), context_.step()));
    return layout_.SetOutput(0, std::move(result));
  }

 private:
  Windows(KernelContext& context, const WindowGeometry& geometry)
      : context_(context),
        layout_(context, geometry.channels_first),
        geometry_(geometry),
        input_shape_(geometry.InputShape()),
        pooled_shape_(geometry.OutputShape()) {}

  // Pooling across channels is pooling along a row of one-channel pixels.
  Status TurnChannelsIntoWidth() {
    if (!IsPointwise(geometry_)) return Unimplemented("cannot stride or pad when pooling channels");
    const int64_t window = geometry_.channel_window;
    const WindowAxis row = {geometry_.in_channels, geometry_.out_channels, window, window};
    geometry_ = {.axes = {WindowAxis(), WindowAxis(), row},
                 .batch = geometry_.batch * geometry_.input_pixels(),
                 .in_channels = 1,
                 .out_channels = 1};
    return OkStatus();
  }

  KernelContext& context_;
  ChannelsLast layout_;
  WindowGeometry geometry_;
  Shape input_shape_, pooled_shape_;
};

template <typename T>
Status PoolSlowly(Pooling pooling, const Windows& windows, const T* input, Tensor& result) {
  T* pooled = result.mutable_data<T>();
  std::fill_n(pooled, result.size(),
              pooling == Pooling::kMax ? std::numeric_limits<T>::lowest() : 0);
  return windows.ForEachElement([&](int64_t to, int64_t from, int64_t taps) {
    pooled[to] = pooling == Pooling::kMax ? std::max(pooled[to], input[from])
                                          : pooled[to] + input[from] / taps;
  });
}

Status Pool(KernelContext& context, Pooling pooling, int spatial_rank) {
  GN_ASSIGN_OR_RETURN(const Windows windows,
                      Windows::Over(context, spatial_rank, context.input(0).shape()));
  GN_ASSIGN_OR_RETURN(const Tensor input, windows.layout().Input(0));
  GN_ASSIGN_OR_RETURN(Tensor result, windows.AllocatePooled(input.dtype()));
  if (input.dtype() != DType::kFloat) {
    GN_RETURN_IF_ERROR(Dispatch<double, int64_t, int8_t>(input.dtype(), [&]<typename T>() {
      return PoolSlowly(pooling, windows, input.data<T>(), result);
    }));
  } else if (result.size() > 0) {
    GN_RETURN_IF_ERROR(PoolFloats(pooling, windows.geometry(), input.data<float>(),
                                  result.mutable_data<float>(), context.step()));
  }
  return windows.layout().SetOutput(0, std::move(result));
}

// What an index of an argmax tensor lacks to count through the whole batch.
int64_t ImageStart(const KernelContext& context, const Tensor& argmax, int64_t i) {
  const Tensor& input = context.input(0);
  return i / (argmax.size() / argmax.dim(0)) * (input.size() / input.dim(0));
}

Status MaxPoolWithArgmax(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Windows windows,
                      Windows::Over(context, /*spatial_rank=*/2, context.input(0).shape()));
  GN_ASSIGN_OR_RETURN(Tensor argmax, windows.FindMaxima());
  GN_RETURN_IF_ERROR(windows.OutputElementsAt(argmax, 0));
  if (!context.attr("include_batch_in_index").boolean()) {
    for (int64_t i = 0; i < argmax.size(); ++i)
      argmax.mutable_data<int64_t>()[i] -= ImageStart(context, argmax, i);
  }
  return context.SetOutputConverted(1, argmax);
}

// The shape function checks a gradient's inputs against each other.
StatusOr<Windows> CheckedWindows(KernelContext& context, int spatial_rank,
                                 bool input_by_sizes = false) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const Shape input = input_by_sizes ? context.output(0).shape() : context.input(0).shape();
  context.output(0).Reset();
  return Windows::Over(context, spatial_rank, input);
}

Status MaxPoolGrad(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Windows windows, CheckedWindows(context, /*spatial_rank=*/2));
  if (context.output_type(0) == DType::kFloat) return windows.OutputFloatGradient(Pooling::kMax, 2);
  GN_ASSIGN_OR_RETURN(const Tensor maxima, windows.FindMaxima());
  return windows.OutputSumsAt(maxima, 2);
}

Status MaxPoolGradGrad(KernelContext& context, int spatial_rank) {
  GN_ASSIGN_OR_RETURN(const Windows windows, CheckedWindows(context, spatial_rank));
  GN_ASSIGN_OR_RETURN(const Tensor maxima, windows.FindMaxima());
  return windows.OutputElementsAt(maxima, 2);
}

Status MaxPoolGradWithArgmax(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Windows windows, CheckedWindows(context, /*spatial_rank=*/2));
  GN_ASSIGN_OR_RETURN(Tensor maxima, context.InputAs(2, DType::kInt64));
  GN_ASSIGN_OR_RETURN(maxima, maxima.Clone(context.allocator()));
  const bool includes_batch = context.attr("include_batch_in_index").boolean();
  for (int64_t i = 0; i < maxima.size(); ++i) {
    int64_t& index = maxima.mutable_data<int64_t>()[i];
    const int64_t start = includes_batch ? 0 : ImageStart(context, maxima, i);
    GN_REQUIRE(index >= 0 && index < context.input(0).size() - start, "the argmax ", index,
               " lies outside ", context.input(0).ToString());
    index += start;
  }
  return windows.OutputSumsAt(maxima, 1);
}

// Unlike the 2-D gradient, TensorFlow's gives the whole of it to every element near the maximum.
Status MaxPool3DGrad(KernelContext& context) {
  constexpr float kNear = 1e-5F;
  GN_ASSIGN_OR_RETURN(const Windows windows, CheckedWindows(context, /*spatial_rank=*/3));
  const float* values[3];
  Tensor inputs[3];
  for (int i = 0; i < 3; ++i) {
    GN_ASSIGN_OR_RETURN(inputs[i], windows.layout().Input(i));
    if (inputs[i].dtype() != DType::kFloat)
      return Unimplemented("no kernel for ", inputs[i].dtype(), " elements");
    values[i] = inputs[i].data<float>();
  }
  GN_ASSIGN_OR_RETURN(Tensor result, windows.ZerosLikeInput());
  GN_RETURN_IF_ERROR(windows.ForEachElement([&](int64_t pooled, int64_t i, int64_t) {
    if (std::abs(values[0][i] - values[1][pooled]) < kNear)
      result.mutable_data<float>()[i] += values[2][pooled];
  }));
  return windows.layout().SetOutput(0, std::move(result));
}

Status AvgPoolGrad(KernelContext& context, int spatial_rank) {
  GN_ASSIGN_OR_RETURN(const Windows windows,
                      CheckedWindows(context, spatial_rank, /*input_by_sizes=*/true));
  if (context.output_type(0) == DType::kFloat) {
    return windows.OutputFloatGradient(Pooling::kAverage, 1);
  }
  GN_ASSIGN_OR_RETURN(const Tensor gradient, windows.layout().Input(1));
  GN_ASSIGN_OR_RETURN(Tensor result, windows.ZerosLikeInput());
  GN_RETURN_IF_ERROR(Dispatch<double>(result.dtype(), [&]<typename T>() {
    return windows.ForEachElement([&](int64_t pooled, int64_t i, int64_t taps) {
      result.mutable_data<T>()[i] += gradient.data<T>()[pooled] / taps;
    });
  }));
  return windows.layout().SetOutput(0, std::move(result));
}

}  // namespace

void RegisterPoolKernels(KernelRegistry& kernels) {
  const auto add = [&](KernelFunction function, std::initializer_list<const char*> ops) {
    for (const char* op : ops) kernels.Add(op, function, kHalvesAsFloat | kIntsAsInt64);
  };
  add(Bound<Pool, Pooling::kMax, 2>, {"MaxPool", "MaxPoolV2"});
  add(Bound<Pool, Pooling::kMaxWithZeros, 2>, {kNativePaddedMaxPool});
  add(Bound<Pool, Pooling::kAverage, 2>, {"AvgPool"});
  add(MaxPoolWithArgmax, {"MaxPoolWithArgmax"});
  add(MaxPoolGrad, {"MaxPoolGrad", "MaxPoolGradV2"});
  add(Bound<MaxPoolGradGrad, 2>, {"MaxPoolGradGrad", "MaxPoolGradGradV2"});
  add(MaxPoolGradWithArgmax, {"MaxPoolGradWithArgmax"});
  add(Bound<AvgPoolGrad, 2>, {"AvgPoolGrad"});

  add(Bound<Pool, Pooling::kMax, 3>, {"MaxPool3D"});
  add(Bound<Pool, Pooling::kAverage, 3>, {"AvgPool3D"});
  add(MaxPool3DGrad, {"MaxPool3DGrad"});
  add(Bound<MaxPoolGradGrad, 3>, {"MaxPool3DGradGrad"});
  add(Bound<AvgPoolGrad, 3>, {"AvgPool3DGrad"});
}

}  // namespace grapnel

#include "experiments/image_blocks.h"

namespace grapnel::microbenchmarks {
namespace {

using Integers = std::vector<int64_t>;

Value Scale(Builder& b, Value x, int64_t width) {
  if (b.Chance(0.3)) {
    const Value scale = b.Positive({width}), offset = b.Weights({width});
    return b.Op("FusedBatchNormV3", {x, scale, offset, offset, scale}, {{"is_training", false}});
  }
  const Dims shape = {1, 1, 1, width};
  if (b.Chance(0.25)) x = b.Op("Sub", {x, b.Weights(shape)});
  return b.Op("AddV2", {b.Op("Mul", {x, b.Positive(shape)}), b.Weights(shape)});
}

struct Image {
  int64_t pixels() const { return batch * side * side; }
  Dims WithDepth(int64_t channels) const { return {batch, side, side, channels}; }

  int64_t batch;
  int64_t side;
};

Image DrawImage(Builder& b, bool trains = false) {
  if (trains) return {b.Size(2, 32), b.Pick({4, 5, 7, 10, 14, 19, 28, 38, 56})};
  return {b.Pick({1, 1, 1, 2, 4, 8}), b.Pick({4, 7, 7, 10, 14, 14, 19, 28, 38, 56, 75, 112})};
}

Attrs Window(int64_t stride, bool same) {
  return {{"strides", Integers{1, stride, stride, 1}}, {"padding", same ? "SAME" : "VALID"}};
}

Value PadImage(Builder& b, Value x, int64_t margin) {
  return b.Op("Pad", {x, b.Ints({0, 0, margin, margin, margin, margin, 0, 0}, {4, 2})});
}

std::pair<Image, int64_t> DrawFeatureMap(Builder& b, bool trains = false) {
  while (true) {
    const Image image = DrawImage(b, trains);
    const int64_t depth = b.Size(16, 1280), elements = image.pixels() * depth;
    if (b.IsInBand(static_cast<double>(elements), 8000, kMostElements / 2.0)) return {image, depth};
  }
}

// Gates each channel by a function of all channels' means.
Value Excite(Builder& b, Value x, int64_t depth) {
  const auto layer = [&](Value input, int64_t from, int64_t to) {
    return Bias(b, b.Op("Conv2D", {input, b.Weights({1, 1, from, to}, from)}, Window(1, true)), to);
  };
  const Value means = b.Op("Mean", {x, b.Ints({1, 2})}, {{"keep_dims", true}});
  const int64_t narrow = std::max<int64_t>(depth / b.Pick({4, 8, 24}), 4);
  const Value hidden = Activate(b, layer(means, depth, narrow));
  return b.Op("Mul", {x, b.Op("Sigmoid", {layer(hidden, narrow, depth)})});
}

struct Convolution {
  bool Suits(const Builder& b, bool trains) const {
    const int64_t weights = window * width * in * out;
    const int64_t flops = 2 * image.pixels() * weights / (stride * stride);
    return b.IsInBand(static_cast<double>(flops), 1e6, trains ? 8e8 : 1.5e9) &&
           weights <= 3'000'000 &&
           image.pixels() * std::max(in, out / stride / stride) <= kMostElements / (trains ? 2 : 1);
  }

  Image image;
  int64_t window = 0, width = 0, stride = 0, in = 0, out = 0;
};

Convolution DrawConvolution(Builder& b, bool trains) {
  const bool is_stem = b.Chance(0.1);
  while (true) {
    Image image = DrawImage(b, trains);
    image.side *= is_stem ? 2 : 1;
    const int64_t window = is_stem ? b.Pick({3, 3, 5, 7}) : b.Pick({1, 1, 1, 1, 1, 3, 3, 3, 3, 5});
    const int64_t width = is_stem || b.Chance(0.85) ? window : b.Pick({1, 3, 7});
    const int64_t stride = is_stem ? b.Pick({1, 2, 2}) : b.Pick({1, 1, 1, 1, 2});
    const int64_t in = is_stem ? 3 : b.Size(16, 2048), out = b.Size(16, is_stem ? 96 : 2048);
    const Convolution drawn{image, window, width, stride, in, out};
    if (drawn.Suits(b, trains)) return drawn;
  }
}

Value Convolve(Builder& b, Value x, const Convolution& convolution) {
  const auto& [image, window, width, stride, in, out] = convolution;
  const bool pads = window > 1 && window == width && stride > 1 && b.Chance(0.5);
  if (pads) x = PadImage(b, x, window / 2);
  x = b.Op("Conv2D", {x, b.Weights({window, width, in, out}, window * width * in)},
           Window(stride, !pads));
  if (b.Chance(0.85)) x = b.Chance(0.6) ? Bias(b, x, out) : Scale(b, x, out);
  if (stride == 1 && b.Chance(0.2)) x = b.Op("AddV2", {b.Activations(image.WithDepth(out)), x});
  return Activate(b, x);
}

void AddTrainedFilter(Builder& b, const std::string& op, const Dims& input, const Dims& filter,
                      int64_t stride) {
  const Value variable = b.Variable(filter, filter[0] * filter[1] * filter[2]);
  const Value weights = b.Read(variable), x = b.Activations(input);
  const Attrs attrs = Window(stride, true);
  Value y = b.Op(op, {x, weights}, attrs);
  if (op == "Conv2D" && b.Chance(0.5)) y = Bias(b, y, filter[3]);
  b.Run(b.Op(op + "BackpropInput", {b.Ints(input), weights, y}, attrs));
  b.Update(variable, b.Op(op + "BackpropFilter", {x, b.Ints(filter), y}, attrs));
}

}  // namespace

void AddTrainedConvolution(Builder& b) {
  const auto [image, window, width, stride, in, out] = DrawConvolution(b, /*trains=*/true);
  AddTrainedFilter(b, "Conv2D", image.WithDepth(in), {window, width, in, out}, stride);
}

void AddTrainedDepthwise(Builder& b) {
  const auto [image, depth] = DrawFeatureMap(b, /*trains=*/true);
  const int64_t window = b.Pick({3, 3, 3, 5});
  AddTrainedFilter(b, "DepthwiseConv2dNative", image.WithDepth(depth), {window, window, depth, 1},
                   b.Pick({1, 1, 2}));
}

void AddTrainedImageGlue(Builder& b) {
  const auto [image, depth] = DrawFeatureMap(b, /*trains=*/true);
  const Value x = b.Activations(image.WithDepth(depth)), scale = b.Positive({depth});
  const NodeId norm = b.Op("FusedBatchNormV3", {x, scale, scale, scale, scale}).node;
  b.Run(b.Op("FusedBatchNormGradV3", {{norm, 0}, x, scale, {norm, 3}, {norm, 4}, {norm, 5}}));
  Attrs attrs = Window(2, true);
  const int64_t pool = b.Pick({2, 3});
  attrs.Set("ksize", Integers{1, pool, pool, 1});
  const Value pooled = b.Op("MaxPool", {x}, attrs);
  b.Run(b.Op("MaxPoolGrad", {x, pooled, pooled}, attrs));
}

void AddConvolutions(Builder& b) {
  constexpr int kTries = 4;
  Convolution last = DrawConvolution(b, /*trains=*/false);
  Value x = Convolve(b, b.Activations(last.image.WithDepth(last.in)), last);
  // Each that follows finds the threads awake, and its input where they have left it.
  for (int i = 0; i < kTries; ++i) {
    const int64_t window = b.Pick({1, 1, 3});
    const Image image{last.image.batch, (last.image.side + last.stride - 1) / last.stride};
    const Convolution next{image, window, window, 1, last.out, b.Size(16, 2048)};
    if (next.Suits(b, /*trains=*/false)) x = Convolve(b, x, last = next);
  }
  b.Run(x);
}

void AddDepthwise(Builder& b) {
  const auto [image, depth] = DrawFeatureMap(b);
  const int64_t window = b.Pick({3, 3, 3, 3, 5, 5, 7}), stride = b.Pick({1, 1, 2});
  const bool pads = stride > 1 && b.Chance(0.5);
  Value x = b.Activations(image.WithDepth(depth));
  if (pads) x = PadImage(b, x, window / 2);
  x = b.Op("DepthwiseConv2dNative", {x, b.Weights({window, window, depth, 1}, window * window)},
           Window(stride, !pads));
  b.Run(b.Chance(0.2) ? x : Activate(b, Scale(b, x, depth)));
}

void AddBottleneck(Builder& b) {
  Image image;
  int64_t in = 0, wide = 0;
  while (in == 0 || image.pixels() * wide > 1.5 * kMostElements ||
         !b.IsInBand(static_cast<double>(image.pixels() * in * wide), 2e5, 2e8)) {
    image = DrawImage(b);
    in = 8 * b.Size(2, 24);
    wide = in * b.Pick({1, 3, 4, 6, 6});
  }
  const int64_t window = b.Pick({3, 3, 3, 5}), stride = b.Pick({1, 1, 2});
  const bool is_residual = stride == 1 && b.Chance(0.6);
  const int64_t out = is_residual ? in : 8 * b.Size(2, 40);
  const auto pointwise = [&](Value x, int64_t from, int64_t to) {
    return Scale(b, b.Op("Conv2D", {x, b.Weights({1, 1, from, to}, from)}, Window(1, true)), to);
  };
  const Value input = b.Activations(image.WithDepth(in));
  Value x = wide == in ? input : Activate(b, pointwise(input, in, wide));
  x = b.Op("DepthwiseConv2dNative", {x, b.Weights({window, window, wide, 1}, window * window)},
           Window(stride, true));
  x = Activate(b, Scale(b, x, wide));
  if (b.Chance(0.2)) x = Excite(b, x, wide);
  if (b.Chance(0.75)) {
    x = pointwise(x, wide, out);
    if (is_residual) x = b.Op("AddV2", {input, x});
  }
  b.Run(x);
}

void AddImageGlue(Builder& b) {
  const auto [image, depth] = DrawFeatureMap(b);
  Value x = b.Activations(image.WithDepth(depth));
  switch (b.Pick({0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 5})) {
    case 0: {
      const int64_t pool = b.Pick({2, 3, 3}), stride = pool == 2 ? 2 : b.Pick({1, 2, 2});
      const bool pads = pool == 3 && stride == 2 && b.Chance(0.3);
      Attrs attrs = Window(stride, !pads);
      attrs.Set("ksize", Integers{1, pool, pool, 1});
      x = b.Op(b.Chance(0.6) ? "MaxPool" : "AvgPool", {pads ? PadImage(b, x, 1) : x}, attrs);
      break;
    }
    case 1:
      x = Excite(b, x, depth);
      break;
    case 2:
      x = b.Op("ConcatV2", {x, b.Activations(image.WithDepth(b.Pick({32, depth}))), b.Int(3)});
      break;
    case 3:
      x = Activate(b, Scale(b, x, depth));
      break;
    case 4:
      x = b.Op("Tile", {b.Op("ExpandDims", {x, b.Int(3)}), b.Ints({1, 1, 1, 2, 1})});
      break;
    default: {
      const int64_t window = b.Pick({2, 3, 4});
      const int64_t out = std::clamp<int64_t>((24 << 20) / (image.pixels() * depth), 4, depth / 2);
      x = b.Op("Conv2DBackpropInput",
               {b.Ints(Image{image.batch, 2 * image.side}.WithDepth(out)),
                b.Weights({window, window, out, depth}, depth), x},
               Window(2, true));
    }
  }
  b.Run(x);
}

}  // namespace grapnel::microbenchmarks

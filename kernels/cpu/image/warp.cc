// Sampling images inside boxes, and through projective transforms.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <cmath>

#include "base/kernel_scope.h"
#include "runtime/kernel.h"

namespace grapnel {
namespace {

// Where one row or column of a crop falls in the image.
struct Sample {
  bool is_inside = false;
  int64_t low = 0, high = 0;
  float fraction = 0;
};

std::vector<Sample> SamplesOf(float begin, float end, int64_t size, int64_t count, bool nearest) {
  std::vector<Sample> samples(count);
  const float step = count > 1 ? (end - begin) * (size - 1) / (count - 1) : 0;
  for (int64_t i = 0; i < count; ++i) {
    float at = count > 1 ? begin * (size - 1) + i * step : 0.5 * (begin + end) * (size - 1);
    if (!(at >= 0 && double{at} <= size - 1)) continue;
    if (nearest) at = std::round(at);
    samples[i] = {true, static_cast<int64_t>(at), static_cast<int64_t>(std::ceil(at)),
                  at - std::floor(at)};
  }
  return samples;
}

// One pixel of a crop, and the four image pixels around it, as element offsets.
struct CropPixel {
  int64_t row, column, offset;
  int64_t top_left, top_right, bottom_left, bottom_right;
  float down, right;
};

class Crops {
 public:
  // Inputs `boxes_input` and the next are the boxes and their images' indices.
  static StatusOr<Crops> Parse(const KernelContext& context, int boxes_input, const Shape& image,
                               const Shape& crops) {
    const std::string& method = context.attr("method").string();
    GN_REQUIRE(method == "bilinear" || method == "nearest", "unknown method '", method, "'");
    const Tensor& indices = context.input(boxes_input + 1);
    for (int32_t index : indices.values<int32_t>()) {
      GN_REQUIRE(index >= 0 && index < image[0], "box_ind holds ", index, ", but there are ",
                 image[0], " images");
    }
    return Crops{context.input(boxes_input).data<float>(), indices.data<int32_t>(), image, crops,
                 method == "nearest"};
  }

  // Visits the pixels of one crop that fall inside its image.
  template <typename Visit>
  void ForEachPixel(int64_t box, const Visit& visit) const {
    const float* corners = boxes + 4 * box;
    const auto rows = SamplesOf(corners[0], corners[2], image[1], crops[1], nearest);
    const auto columns = SamplesOf(corners[1], corners[3], image[2], crops[2], nearest);
    const auto offset = [&](int64_t y, int64_t x) {
      return ((indices[box] * image[1] + y) * image[2] + x) * image[3];
    };
    for (int64_t row = 0; row < crops[1]; ++row) {
      PollCancellation();
      for (int64_t column = 0; column < crops[2]; ++column) {
        const Sample &y = rows[row], &x = columns[column];
        if (!y.is_inside || !x.is_inside) continue;
        visit(CropPixel{row, column, ((box * crops[1] + row) * crops[2] + column) * crops[3],
                        offset(y.low, x.low), offset(y.low, x.high), offset(y.high, x.low),
                        offset(y.high, x.high), y.fraction, x.fraction});
      }
    }
  }

  const float* boxes;
  const int32_t* indices;
  Shape image, crops;
  bool nearest;
};

float Mix(float low, float high, float fraction) { return low + (high - low) * fraction; }

Status CropAndResize(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  Tensor& output = context.output(0);
  GN_ASSIGN_OR_RETURN(const Tensor images, context.InputAs(0, DType::kFloat));
  GN_ASSIGN_OR_RETURN(const Crops crops, Crops::Parse(context, 1, images.shape(), output.shape()));
  if (output.size() == 0) return OkStatus();
  const float outside = context.attr("extrapolation_value").real();
  const int64_t channels = output.dim(3), crop_size = output.size() / output.dim(0);
  const float* in = images.data<float>();
  float* out = output.mutable_data<float>();
  context.pool().ParallelFor(output.dim(0), 10.0 * crop_size, [&](int64_t begin, int64_t end) {
    for (int64_t box = begin; box < end; ++box) {
      std::fill_n(out + box * crop_size, crop_size, outside);
      const auto sample = [&](const CropPixel& p) {
        if (crops.nearest) return void(std::copy_n(in + p.top_left, channels, out + p.offset));
        for (int64_t c = 0; c < channels; ++c) {
          out[p.offset + c] =
              Mix(Mix(in[p.top_left + c], in[p.top_right + c], p.right),
                  Mix(in[p.bottom_left + c], in[p.bottom_right + c], p.right), p.down);
        }
      };
      Vectorized([&] { crops.ForEachPixel(box, sample); });
    }
  });
  return OkStatus();
}

Status CropAndResizeGradImage(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const Tensor& grads = context.input(0);
  GN_ASSIGN_OR_RETURN(Tensor result, Tensor::Zeros(DType::kFloat, context.output(0).shape()));
  GN_ASSIGN_OR_RETURN(const Crops crops, Crops::Parse(context, 1, result.shape(), grads.shape()));
  float* out = result.mutable_data<float>();
  const auto spread = [out, in = grads.data<float>(), channels = grads.dim(3)](const CropPixel& p) {
    const auto add = [&](int64_t corner, float share) {
      MapBlock(
          out + corner, channels, [share](float sum, float grad) { return sum + share * grad; },
          out + corner, in + p.offset);
    };
    add(p.top_left, (1 - p.right) * (1 - p.down));
    add(p.top_right, p.right * (1 - p.down));
    add(p.bottom_left, (1 - p.right) * p.down);
    add(p.bottom_right, p.right * p.down);
  };
  for (int64_t box = 0; box < grads.dim(0) && grads.size() > 0; ++box) {
    Vectorized([&] { crops.ForEachPixel(box, spread); });
  }
  return context.SetOutputConverted(0, result);
}

Status CropAndResizeGradBoxes(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const Tensor& grads = context.input(0);
  GN_ASSIGN_OR_RETURN(const Tensor images, context.InputAs(1, DType::kFloat));
  GN_ASSIGN_OR_RETURN(const Crops crops, Crops::Parse(context, 2, images.shape(), grads.shape()));
  const float* in = images.data<float>();
  float* out = context.output(0).mutable_data<float>();
  std::fill_n(out, context.output(0).size(), 0.0f);
  for (int64_t box = 0; box < grads.dim(0) && grads.size() > 0; ++box) {
    // Shares a sample's gradient between the box's two edges along `axis`.
    const auto add = [&](int axis, int64_t position, float grad) {
      const int64_t count = grads.dim(axis + 1);
      const float share = count > 1 ? static_cast<float>(position) / (count - 1) : 0.5f;
      out[4 * box + axis] += grad * (images.dim(axis + 1) - 1) * (1 - share);
      out[4 * box + axis + 2] += grad * (images.dim(axis + 1) - 1) * share;
    };
    crops.ForEachPixel(box, [&](const CropPixel& p) {
      for (int64_t c = 0; c < grads.dim(3); ++c) {
        const float grad = grads.data<float>()[p.offset + c];
        const float top_left = in[p.top_left + c], top_right = in[p.top_right + c];
        const float bottom_left = in[p.bottom_left + c], bottom_right = in[p.bottom_right + c];
        add(0, p.row, grad * Mix(bottom_left - top_left, bottom_right - top_right, p.right));
        add(1, p.column, grad * Mix(top_right - top_left, bottom_right - bottom_left, p.down));
      }
    });
  }
  return OkStatus();
}

// Brings a coordinate that is outside [0, size - 1] back in, or leaves it to read the fill value.
using EdgeRule = float (*)(float at, float size);

float Clamped(float at, float size) { return std::clamp(at, 0.0f, size - 1); }

float Reflected(float at, float size) {
  const float period = 2 * size;
  if (at < 0) {
    at += period * std::trunc(-at / period);
    at = at < -size ? at + period : -at - 1;
  } else if (at > size - 1) {
    at -= period * std::trunc(at / period);
    if (at >= size) at = period - at - 1;
  }
  return Clamped(at, size);
}

float Wrapped(float at, float size) {
  if (size <= 1) return 0;
  if (at < 0) return Clamped(at + size * (std::trunc(-at / (size - 1)) + 1), size);
  return Clamped(at > size - 1 ? at - size * std::trunc(at / (size - 1)) : at, size);
}

StatusOr<EdgeRule> ParseFillMode(const std::string& mode) {
  if (mode == "CONSTANT") return +[](float at, float) { return at; };
  if (mode == "NEAREST") return &Clamped;
  if (mode == "REFLECT") return &Reflected;
  GN_REQUIRE(mode == "WRAP", "unknown fill_mode '", mode, "'");
  return &Wrapped;
}

template <typename T>
struct ImageSampler {
  // The channels of a pixel, which outside the image are `fill`.
  const T* At(float y, float x) const {
    if (!(y >= 0 && double{y} < height && x >= 0 && double{x} < width)) return fill;
    return pixels + (static_cast<int64_t>(y) * width + static_cast<int64_t>(x)) * channels;
  }

  void Interpolate(float y, float x, T* out) const {
    const float top = std::floor(y), left = std::floor(x);
    const T *top_left = At(top, left), *top_right = At(top, left + 1);
    const T *bottom_left = At(top + 1, left), *bottom_right = At(top + 1, left + 1);
    const auto along = [&](float first, float second) {
      return (left + 1 - x) * first + (x - left) * second;
    };
    for (int64_t c = 0; c < channels; ++c) {
      out[c] = (top + 1 - y) * along(top_left[c], top_right[c]) +
               (y - top) * along(bottom_left[c], bottom_right[c]);
    }
  }

  const T* pixels;
  int64_t height, width, channels;
  const T* fill;
};

template <typename T>
void TransformImages(KernelContext& context, const Tensor& images, EdgeRule edge, bool nearest,
                     Tensor& result) {
  const Tensor& transforms = context.input(1);
  const int64_t height = result.dim(1), width = result.dim(2), channels = result.dim(3);
  const std::vector<T> fill(channels, context.num_inputs() > 3 ? context.input(3).DoubleAt(0) : 0);
  const auto transform_row = [&](int64_t row) {
    const int64_t image = row / height, y = row % height;
    const ImageSampler<T> sampler{images.data<T>() + image * (images.size() / images.dim(0)),
                                  images.dim(1), images.dim(2), channels, fill.data()};
    const float* t = transforms.data<float>() + 8 * (image % transforms.dim(0));
    T* out = result.mutable_data<T>() + row * width * channels;
    for (int64_t x = 0; x < width; ++x, out += channels) {
      const float depth = t[6] * x + t[7] * y + 1;
      const float from_x = edge((t[0] * x + t[1] * y + t[2]) / depth, sampler.width);
      const float from_y = edge((t[3] * x + t[4] * y + t[5]) / depth, sampler.height);
      if (depth != 0 && !nearest) {
        sampler.Interpolate(from_y, from_x, out);
      } else {
        std::copy_n(depth == 0 ? fill.data() : sampler.At(std::round(from_y), std::round(from_x)),
                    channels, out);
      }
    }
  };
  context.pool().ParallelFor(images.dim(0) * height, width * (40.0 + 4 * channels),
                             [&](int64_t begin, int64_t end) {
                               for (int64_t row = begin; row < end; ++row) {
                                 Vectorized([&] { transform_row(row); });
                               }
                             });
}

Status ProjectiveTransform(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  // A float holds every value of the narrower types.
  const DType given = context.input(0).dtype();
  const bool is_single = given == DType::kFloat || SizeOf(given) < 4;
  GN_ASSIGN_OR_RETURN(const Tensor images,
                      context.InputAs(0, is_single ? DType::kFloat : DType::kDouble));
  const Tensor& transforms = context.input(1);
  GN_REQUIRE(transforms.dim(0) == 1 || transforms.dim(0) == images.dim(0), "there are ",
             transforms.dim(0), " transforms for ", images.dim(0), " images");
  const std::string& method = context.attr("interpolation").string();
  GN_REQUIRE(method == "NEAREST" || method == "BILINEAR", "unknown interpolation '", method, "'");
  GN_ASSIGN_OR_RETURN(const EdgeRule edge, ParseFillMode(context.attr("fill_mode").string()));
  if (context.output(0).size() == 0) return OkStatus();
  GN_ASSIGN_OR_RETURN(Tensor result, context.Scratch(images.dtype(), context.output(0).shape()));
  (is_single ? TransformImages<float> : TransformImages<double>)(context, images, edge,
                                                                 method == "NEAREST", result);
  return context.SetOutputConverted(0, result);
}

}  // namespace

void RegisterWarpKernels(KernelRegistry& kernels) {
  kernels.Add("CropAndResize", CropAndResize);
  kernels.Add("CropAndResizeGradImage", CropAndResizeGradImage);
  kernels.Add("CropAndResizeGradBoxes", CropAndResizeGradBoxes);
  kernels.Add("ImageProjectiveTransformV2", ProjectiveTransform);
  kernels.Add("ImageProjectiveTransformV3", ProjectiveTransform);
}

}  // namespace grapnel

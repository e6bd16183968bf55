#include "kernels/compute/dense/image_layout.h"

namespace grapnel {

StatusOr<Tensor> AddPadding(const float* input, WindowGeometry& geometry,
                            const StepEnvironment& step) {
  const WindowAxis depth = geometry.axes[0], height = geometry.axes[1], width = geometry.axes[2];
  for (WindowAxis& axis : geometry.axes) {
    axis.input += std::exchange(axis.pad_before, 0) + std::exchange(axis.pad_after, 0);
  }
  const int64_t planes = geometry.axes[0].input, rows = geometry.axes[1].input;
  const int64_t channels = geometry.in_channels;
  GN_ASSIGN_OR_RETURN(Tensor padded, Tensor::Allocate(DType::kFloat,
                                                      {geometry.batch, planes, rows,
                                                       geometry.axes[2].input, channels},
                                                      *step.allocator));
  const int64_t from_row = width.input * channels, to_row = geometry.axes[2].input * channels;
  step.pool->ParallelFor(
      geometry.batch * planes * rows, to_row / 4.0, [&](int64_t begin, int64_t end) {
        for (int64_t row = begin; row < end; ++row) {
          const int64_t image = row / rows / planes;
          const int64_t z = row / rows % planes - depth.pad_before,
                        y = row % rows - height.pad_before;
          float* to = padded.mutable_data<float>() + row * to_row;
          float* const to_end = to + to_row;
          if (z >= 0 && z < depth.input && y >= 0 && y < height.input) {
            to = std::fill_n(to, width.pad_before * channels, 0.0F);
            to = std::copy_n(input + ((image * depth.input + z) * height.input + y) * from_row,
                             from_row, to);
          }
          std::fill(to, to_end, 0.0F);
        }
      });
  return padded;
}

PatchLayout LayOutPatches(const WindowGeometry& geometry) {
  const auto& [depth, height, width] = geometry.axes;
  const int64_t pixel = geometry.in_channels, row = width.input * pixel, plane = height.input * row;
  PatchLayout layout = {
      {geometry.batch, depth.output, height.output, width.output},
      {depth.input * plane, depth.stride * plane, height.stride * row, width.stride * pixel}};
  const int64_t runs_per_row = geometry.groups == 1 && width.dilation == 1 ? 1 : width.window;
  layout.run_offsets.reserve(depth.window * height.window * runs_per_row);
  for (int64_t z = 0; z < depth.window; ++z) {
    for (int64_t y = 0; y < height.window; ++y) {
      for (int64_t x = 0; x < runs_per_row; ++x) {
        layout.run_offsets.push_back(z * depth.dilation * plane + y * height.dilation * row +
                                     x * width.dilation * pixel);
      }
    }
  }
  return layout;
}

StatusOr<Tensor> RepeatChannels(const float* input, const WindowGeometry& geometry,
                                Allocator& allocator) {
  const int64_t count = geometry.batch * geometry.input_pixels() * geometry.in_channels;
  const int64_t times = geometry.out_channels / geometry.in_channels;
  GN_ASSIGN_OR_RETURN(Tensor repeated, Tensor::Allocate(DType::kFloat, {count, times}, allocator));
  float* to = repeated.mutable_data<float>();
  for (int64_t i = 0; i < count; ++i) to = std::fill_n(to, times, input[i]);
  return repeated;
}

}  // namespace grapnel

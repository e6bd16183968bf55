// The passes of batch normalization, over float32 images with their channels last.
#pragma once

#include <vector>

#include "base/tensor.h"
#include "base/thread_pool.h"
#include "kernels/compute/dense/microkernels.h"

namespace grapnel {

// result = x + y + offset, where `y` may be null. `result` may be either image.
void AddScaled(const ScaledImage& x, const ScaledImage* y, const float* offset, Tensor& result,
               ThreadPool& pool);

struct ChannelSums {
  std::vector<double> x;
  std::vector<double> xy;
};

// For each channel, the sums over all pixels of x - x_center, and of its product with y - y_center.
ChannelSums SumChannels(const Tensor& x, const float* x_center, const Tensor& y,
                        const float* y_center, ThreadPool& pool);

}  // namespace grapnel

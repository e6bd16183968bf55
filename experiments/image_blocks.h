// Blocks of random sizes, of the kinds that image models are made of.
#pragma once

#include "experiments/benchmark_builder.h"

namespace grapnel::microbenchmarks {

void AddConvolutions(Builder& b);
void AddDepthwise(Builder& b);
// Widens, filters each channel, and narrows again, which the passes may fuse into one kernel.
void AddBottleneck(Builder& b);
// What lies between convolutions: pooling, gating, joining, normalizing and upsampling.
void AddImageGlue(Builder& b);

// An op, its gradients, and the update of its filter.
void AddTrainedConvolution(Builder& b);
void AddTrainedDepthwise(Builder& b);
void AddTrainedImageGlue(Builder& b);

}  // namespace grapnel::microbenchmarks

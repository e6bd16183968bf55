// Matmuls of random sizes, in each form that runs another loop.
#pragma once

#include "experiments/benchmark_builder.h"

namespace grapnel::microbenchmarks {

// With weights that are packed ahead or not, transposed or not, and exact in 16 bits or not.
void AddMatMul(Builder& b);
// The same, so small that a second thread may not pay.
void AddSmallMatMul(Builder& b);
// The same with so few rows that reading the weights takes all of the time.
void AddMatrixVector(Builder& b);
// A variable's product, both of its gradients, and its update.
void AddTrainedMatMul(Builder& b);
// Of many queries, or of one on a cache.
void AddAttention(Builder& b);
// One loop, whose weights stay in cache. It may also compute their gradients.
void AddRecurrence(Builder& b);

}  // namespace grapnel::microbenchmarks

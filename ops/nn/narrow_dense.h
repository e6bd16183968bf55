// Grapnel's own matmuls and convolutions on weights in int8 or bfloat16. They take and give
// float32, with the epilogue of ops/nn/fused_dense.h. `weights_shape` is that of the filter, or of
// the matrix as it multiplies, that was packed.
#pragma once

namespace grapnel {

// Packs a filter or a matrix, which may be `transposed`, as `T`.
inline constexpr char kNarrowWeights[] = "_NarrowWeights";
// The input may have any leading axes.
inline constexpr char kNarrowMatMul[] = "_NarrowMatMul";
// NHWC, without groups.
inline constexpr char kNarrowConv2D[] = "_NarrowConv2D";

// The interface of those two. They multiply in the type of input 1.
struct NarrowContraction {};

}  // namespace grapnel

// NumPy broadcasting, as calls of flat loops.
#pragma once

#include "absl/functional/function_ref.h"
#include "kernels/compute/simd/flat_loop.h"
#include "runtime/kernel.h"

namespace grapnel {

inline constexpr int kMaxOperands = 12;
// Less work than this, in cycles, is not worth asking the pool about.
inline constexpr double kTinyCost = 2000;

using RunBody = absl::FunctionRef<void(const Operand* operands, int64_t first, int64_t count)>;

// At most kMaxOperands tensors.
using OperandTensors = absl::Span<const Tensor* const>;

// The shape that all the tensors broadcast to.
StatusOr<Shape> BroadcastShapeOf(OperandTensors tensors);

// Calls `body` on runs that together cover `shape`, to which every tensor must broadcast. A run is
// the `count` elements from flat index `first`. Where `cost_per_element`, in rough processor
// cycles, makes it pay, runs are shared among threads.
void WalkBroadcast(OperandTensors tensors, DimSpan shape, ThreadPool& pool, double cost_per_element,
                   RunBody body);
// The same for the flat indices [begin, end), in order and on the calling thread.
void WalkBroadcastPart(OperandTensors tensors, DimSpan shape, int64_t begin, int64_t end,
                       RunBody body);

// Fills `output`, to whose shape every tensor must broadcast.
void MapBroadcast(FlatLoop loop, OperandTensors tensors, Tensor& output, ThreadPool& pool,
                  double cost_per_element);

}  // namespace grapnel

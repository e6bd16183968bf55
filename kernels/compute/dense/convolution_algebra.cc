#include "kernels/compute/dense/convolution_algebra.h"

#include <cstring>

#include "base/dispatch.h"
#include "kernels/compute/dense/convolution_gradients.h"
#include "kernels/compute/dense/taps.h"

namespace grapnel {
namespace {

// What one tap adds to the wanted operand. A filter row belongs to one input channel of a group.
template <typename T>
void AddTap(ConvOperand wanted, int64_t groups, int64_t group_inputs, int64_t group_outputs,
            T* __restrict input, T* __restrict filter, T* __restrict output) {
  if (group_inputs == 1 && group_outputs == 1) {
    T* to = wanted == ConvOperand::kInput    ? input
            : wanted == ConvOperand::kFilter ? filter
                                             : output;
    const T* x = wanted == ConvOperand::kInput ? filter : input;
    const T* y = wanted == ConvOperand::kOutput ? filter : output;
    for (int64_t c = 0; c < groups; ++c) to[c] += x[c] * y[c];
    return;
  }
  for (int64_t group = 0; group < groups; ++group, output += group_outputs) {
    for (int64_t i = 0; i < group_inputs; ++i, ++input) {
      T* row = filter + (i * groups + group) * group_outputs;
      if (wanted == ConvOperand::kInput) {
        for (int64_t o = 0; o < group_outputs; ++o) *input += row[o] * output[o];
        continue;
      }
      T* to = wanted == ConvOperand::kFilter ? row : output;
      const T* from = wanted == ConvOperand::kFilter ? output : row;
      const T factor = *input;
      for (int64_t o = 0; o < group_outputs; ++o) to[o] += factor * from[o];
    }
  }
}

Status SolveByTaps(const WindowGeometry& geometry, ConvOperand wanted, ConvOperands& operands,
                   const Cancellation& cancellation) {
  const int64_t inputs = geometry.in_channels / geometry.groups;
  const int64_t outputs = geometry.out_channels / geometry.groups;
  // Unsigned arithmetic wraps, to the same bits.
  const DType dtype =
      operands.input.dtype() == DType::kInt64 ? DType::kUint64 : operands.input.dtype();
  return Dispatch<float, double, uint64_t>(dtype, [&]<typename T>() {
    return ForEachTap(geometry, cancellation, [&](const Tap& tap) {
      AddTap(wanted, geometry.groups, inputs, outputs,
             operands.input.mutable_data<T>() + tap.input_pixel * geometry.in_channels,
             operands.filter.mutable_data<T>() + tap.index * inputs * geometry.out_channels,
             operands.output.mutable_data<T>() + tap.output_pixel * geometry.out_channels);
    });
  });
}

}  // namespace

Status SolveConvolution(const WindowGeometry& geometry, ConvOperand wanted, ConvOperands& operands,
                        const StepEnvironment& step) {
  Tensor& result = operands[wanted];
  if (result.size() == 0) return OkStatus();
  const bool has_terms = operands.input.size() > 0 && operands.output.size() > 0;
  if (has_terms && result.dtype() == DType::kFloat && wanted != ConvOperand::kOutput) {
    const bool for_input = wanted == ConvOperand::kInput;
    const float* other = (for_input ? operands.filter : operands.input).data<float>();
    return (for_input ? InputGradient : FilterGradient)(
        geometry, other, operands.output.data<float>(), result.mutable_data<float>(), step);
  }
  std::memset(result.mutable_data(), 0, result.byte_size());
  return has_terms ? SolveByTaps(geometry, wanted, operands, *step.cancellation) : OkStatus();
}

}  // namespace grapnel

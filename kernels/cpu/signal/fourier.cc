// Discrete Fourier transforms of any length.
#include "ops/signal/fourier.h"

#include "kernels/compute/copy/copy.h"
#include "kernels/cpu/signal/transforms.h"

namespace grapnel {
namespace {

Status Fourier(KernelContext& context) {
  const FourierOp& op = *context.node().As<FourierOp>();
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  Tensor& output = context.output(0);
  GN_REQUIRE(IsPlain(output.dtype()), "cannot transform into ", output.dtype());
  if (output.size() == 0) return OkStatus();
  if (context.input(0).size() == 0) {
    FillWithZeros(output);
    return OkStatus();
  }
  const DType given = context.input(0).dtype();
  const bool is_single = given == DType::kFloat || given == DType::kComplex64;
  const DType real = is_single ? DType::kFloat : DType::kDouble;
  const DType complex = is_single ? DType::kComplex64 : DType::kComplex128;
  GN_ASSIGN_OR_RETURN(Tensor x, context.InputAs(0, op.is_real && !op.is_inverse ? real : complex));
  output.Reset();
  // The halved axis must be the one next to the real signal.
  for (int step = 0; step < op.axes; ++step) {
    const int index = op.is_inverse ? step : op.axes - 1 - step;
    const int axis = x.rank() - op.axes + index;
    const int64_t length = op.is_real ? context.input(1).IntAt(index) : x.dim(axis);
    const auto halved = op.is_inverse ? TransformToReal : TransformReal;
    GN_ASSIGN_OR_RETURN(x, op.is_real && index == op.axes - 1
                               ? halved(context, x, length)
                               : TransformComplex(context, x, axis, length, op.is_inverse));
  }
  return context.SetOutputConverted(0, x);
}

}  // namespace

void RegisterFourierKernels(KernelRegistry& kernels) {
  for (const FourierOp& op : kFourierOps) kernels.Add(op.name, Fourier);
}

}  // namespace grapnel

#include "runtime/kernel.h"

#include "base/convert.h"
#include "base/kernel_scope.h"
#include "graph/shape_context.h"

namespace grapnel {
namespace {

Status RequireOneNumber(const Tensor& tensor, int index) {
  GN_REQUIRE(tensor.size() == 1 && IsPlain(tensor.dtype()), "input ", index,
             " must be one number, not ", tensor.ToString());
  return OkStatus();
}

}  // namespace

StatusOr<Tensor> KernelContext::InputAs(int index, DType dtype) const {
  return Convert(input(index), dtype, allocator());
}

StatusOr<int64_t> KernelContext::IntInput(int index) const {
  GN_RETURN_IF_ERROR(RequireOneNumber(input(index), index));
  return input(index).IntAt(0);
}

StatusOr<double> KernelContext::RealInput(int index) const {
  GN_RETURN_IF_ERROR(RequireOneNumber(input(index), index));
  return input(index).DoubleAt(0);
}

Status KernelContext::WrongObject(int index) const {
  const ObjectPtr& object = input(index).object();
  return InvalidArgument("input ", index, " is ",
                         object ? Str(object->kind()) : input(index).ToString(),
                         ", which this op does not take");
}

Status KernelContext::AllocateOutputInPlace(int index, DimSpan shape, int candidates) {
  const int64_t size = NumElements(shape);
  for (int i = 0; i < candidates; ++i) {
    const Tensor& candidate = input(i);
    if (is_expiring(i) && candidate.size() == size && candidate.dtype() == output_type(index) &&
        candidate.is_unique()) {
      output(index) = candidate;
      output(index).Reshape(shape);
      return candidate.dtype() == DType::kString ? CountStrings(candidate) : OkStatus();
    }
  }
  return AllocateOutput(index, shape);
}

Status KernelContext::AllocateInferredOutputs() {
  if (!node_.spec->shape) return OkStatus();
  absl::InlinedVector<ValueInfo, 8> values(num_inputs() + num_outputs());
  absl::InlinedVector<const ValueInfo*, 8> inputs;
  for (int i = 0; i < num_inputs(); ++i) {
    values[i].shape = input(i).shape();
    values[i].constant = input(i);
    inputs.push_back(&values[i]);
  }
  ShapeContext context(node_, inputs, absl::MakeSpan(values).subspan(num_inputs()));
  GN_RETURN_IF_ERROR(node_.spec->shape(context));
  for (int i = 0; i < num_outputs(); ++i) {
    const PartialShape& shape = context.output(i).shape;
    if (shape.is_known()) GN_RETURN_IF_ERROR(AllocateOutput(i, shape.dims()));
  }
  return OkStatus();
}

Status KernelContext::SetOutputConverted(int index, const Tensor& value) {
  GN_ASSIGN_OR_RETURN(output(index), Convert(value, output_type(index), allocator()));
  return OkStatus();
}

}  // namespace grapnel

// Runs a kernel on each matrix of a batch.
#pragma once

#include <limits>
#include <mutex>

#include "base/convert.h"
#include "base/dispatch.h"
#include "base/kernel_scope.h"
#include "base/linalg/matrix.h"
#include "runtime/kernel.h"

namespace grapnel {

// A kernel's inputs and outputs at one index of the batch.
template <typename T>
class BatchEntry {
 public:
  BatchEntry(KernelContext& context, DimSpan batch, int64_t index)
      : context_(context), batch_(batch), index_(index) {}

 protected:
  bool Flag(absl::string_view name) const { return context_.attr(name).boolean(); }

  // Of the node's type, which may be narrower than T.
  double Epsilon() const {
    return context_.attr("T").type() == kDTypeOf<T> ? std::numeric_limits<double>::epsilon()
                                                    : std::numeric_limits<float>::epsilon();
  }

  // The input's own batch axes may broadcast.
  Matrix<T> Input(int input) const {
    const Tensor& tensor = context_.input(input);
    Matrix<T> matrix(tensor.dim(-2), tensor.dim(-1));
    int64_t offset = 0, stride = matrix.values.size(), rest = index_;
    for (int back = 1; back <= tensor.rank() - 2; ++back) {
      const int64_t size = tensor.dim(-2 - back);
      offset += rest % size * stride;
      stride *= size;
      rest /= batch_[batch_.size() - back];
    }
    if (tensor.dtype() == DType::kFloat) {
      std::copy_n(tensor.data<float>() + offset, matrix.values.size(), matrix.values.begin());
    } else {
      std::copy_n(tensor.data<T>() + offset, matrix.values.size(), matrix.values.begin());
    }
    return matrix;
  }

  // An output that the node does not ask for is empty.
  template <typename Element>
  Status Output(int output, const std::vector<Element>& values) {
    Tensor& tensor = context_.output(output);
    GN_REQUIRE(IsPlain(tensor.dtype()), "cannot give ", tensor.dtype(), " results");
    if (tensor.size() == 0) return OkStatus();
    if constexpr (std::is_floating_point_v<Element>) {
      if (tensor.dtype() == DType::kFloat) {
        std::ranges::copy(values, tensor.mutable_data<float>() + index_ * values.size());
        return OkStatus();
      }
    }
    ConvertElements(kDTypeOf<Element>, values.data(), tensor.dtype(),
                    tensor.mutable_data() + index_ * values.size() * SizeOf(tensor.dtype()),
                    values.size());
    return OkStatus();
  }

  KernelContext& context_;
  DimSpan batch_;
  int64_t index_;
};

// Output 0 has `inner_rank` axes after those of the batch.
template <typename Op>
Status ForEachMatrix(KernelContext& context, Status (Op::*method)(), int inner_rank) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  bool has_elements = false;
  for (int i = 0; i < context.num_outputs(); ++i) {
    GN_REQUIRE(context.output(i).valid(), "output ", i, " would be too large");
    has_elements |= context.output(i).size() > 0;
  }
  const Tensor& first = context.output(0);
  const DimSpan batch = DimSpan(first.shape()).first(first.rank() - inner_rank);
  const int64_t count = has_elements ? NumElements(batch) : 0;
  // Of the matrices that fail, the first is reported, whichever thread meets it.
  std::mutex mutex;
  int64_t first_failed = count;
  Status failure;
  const Tensor& input = context.input(0);
  const auto elements = static_cast<double>(input.dim(-2) * input.dim(-1));
  const double cost = 1000 + elements * static_cast<double>(std::min(input.dim(-2), input.dim(-1)));
  // Tiny matrices need no limit or deadline of their own, and threads would queue to count memory.
  constexpr double kTinyElements = 256;
  double results = 0;
  for (int i = 0; i < context.num_outputs(); ++i) results += context.output(i).size();
  const bool is_tiny = elements <= kTinyElements && results <= kTinyElements * count;
  context.pool().ParallelFor(count, cost, [&](int64_t begin, int64_t end) {
    CancellationPoller poller;
    for (int64_t index = begin; index < end; ++index) {
      poller.Count(1000 + static_cast<int64_t>(elements));
      const KernelScope::Entry scope(is_tiny ? nullptr : KernelScope::Current());
      Op op(context, batch, index);
      Status status = (op.*method)();
      if (status.ok()) continue;
      const std::lock_guard lock(mutex);
      if (index < first_failed) failure = std::move(status);
      first_failed = std::min(first_failed, index);
      return;
    }
  });
  GN_RETURN_IF_ERROR(context.CheckCancelled());
  return failure;
}

// Computes in double precision.
#define GN_MATRIX_KERNEL(Op, method, inner_rank)                                           \
  +[](KernelContext& context) {                                                            \
    const DType dtype = context.input(0).dtype();                                          \
    return Dispatch<double, Complex128>(                                                   \
        dtype == DType::kFloat ? DType::kDouble : dtype,                                   \
        [&]<typename T>() { return ForEachMatrix(context, &Op<T>::method, inner_rank); }); \
  }

}  // namespace grapnel

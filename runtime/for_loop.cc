#include "runtime/for_loop.h"

#include <algorithm>

#include "runtime/device_buffer.h"

namespace grapnel {
namespace {

constexpr int kBounds = 3;  // The start, the limit and the step.

StatusOr<int64_t> Bound(const KernelContext& context, int index) {
  Tensor bound = context.input(index);
  GN_REQUIRE(bound.rank() == 0, "input ", index, " must be a scalar, not ", bound.ToString());
  if (const DeviceBuffer* buffer = DeviceBuffer::Of(bound)) {
    GN_ASSIGN_OR_RETURN(bound, buffer->ToHost(bound));
  }
  return bound.IntAt(0);
}

class ForKernel final : public Kernel {
 public:
  explicit ForKernel(std::unique_ptr<Kernel> body) : body_(std::move(body)) {}

  Status Compute(KernelContext& context) const override {
    GN_ASSIGN_OR_RETURN(const int64_t start, Bound(context, 0));
    GN_ASSIGN_OR_RETURN(const int64_t limit, Bound(context, 1));
    GN_ASSIGN_OR_RETURN(const int64_t delta, Bound(context, 2));
    GN_REQUIRE(start == limit || (start < limit ? delta > 0 : delta < 0), "steps of ", delta,
               " never lead from ", start, " to ", limit);
    const int count = context.num_outputs();
    Tensor counter;
    std::vector<Tensor> carried(count), results(count);
    std::vector<Tensor*> arguments = {&counter};
    for (int i = 0; i < count; ++i) {
      carried[i] = context.TakeInput(kBounds + i);
      arguments.push_back(&carried[i]);
    }
    for (int64_t i = start; delta > 0 ? i < limit : i > limit; i += delta) {
      counter = Tensor::Scalar(static_cast<int32_t>(i));
      KernelContext call(context.node(), context.step(), arguments, ~uint64_t{0},
                         absl::MakeSpan(results));
      GN_RETURN_IF_ERROR(body_->Compute(call));
      std::ranges::move(results, carried.begin());
    }
    for (int i = 0; i < count; ++i) context.output(i) = std::move(carried[i]);
    return OkStatus();
  }

 private:
  const std::unique_ptr<Kernel> body_;
};

}  // namespace

std::unique_ptr<Kernel> MakeForKernel(std::unique_ptr<Kernel> body) {
  return std::make_unique<ForKernel>(std::move(body));
}

}  // namespace grapnel

// What the kernels that read strings share.
#pragma once

#include "base/kernel_scope.h"
#include "runtime/kernel.h"

namespace grapnel {

// The value of an input that must be one string.
StatusOr<absl::string_view> StringInput(const KernelContext& context, int input);

// Sets output 0, in the shape of input 0, by calling `map(text, result)` for each element.
template <typename T>
Status MapStrings(KernelContext& context,
                  absl::FunctionRef<Status(const std::string& text, T& result)> map) {
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, context.input(0).shape()));
  T* result = context.output(0).mutable_data<T>();
  CancellationPoller poller;
  for (const std::string& text : context.input(0).values<std::string>()) {
    // Generous, since a regular expression may do much for each byte.
    poller.Count(256 * (std::ssize(text) + 1));
    GN_RETURN_IF_ERROR(map(text, *result++));
  }
  return OkStatus();
}

// Sets an element of a string or number tensor to what `text` spells.
Status ParseElement(absl::string_view text, Tensor& to, int64_t index);

}  // namespace grapnel

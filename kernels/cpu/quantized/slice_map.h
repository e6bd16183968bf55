// Maps a tensor's elements with parameters that depend on their position along one axis.
#pragma once

#include <array>
#include <vector>

#include "kernels/compute/simd/vectorized.h"
#include "kernels/cpu/math/broadcast.h"

namespace grapnel {

template <typename T, size_t kCount>
using SliceParameters = std::vector<std::array<T, kCount>>;

// out[i] = body(x[i], parameters[slice of i]...), vectorized. Axis -1 means that the whole tensor
// is one slice.
template <typename In, typename Out, typename T, size_t kCount, typename Body>
Status MapBySlice(KernelContext& context, const Tensor& x, int64_t axis,
                  const SliceParameters<T, kCount>& parameters, Out* out, Body body) {
  if (x.size() == 0) return OkStatus();
  Shape shape(axis < 0 ? 1 : x.rank() - axis, 1);
  shape[0] = std::ssize(parameters);
  Tensor columns[kCount];
  const Tensor* tensors[kCount + 1] = {&x};
  for (size_t i = 0; i < kCount; ++i) {
    GN_ASSIGN_OR_RETURN(columns[i], context.Scratch(kDTypeOf<T>, shape));
    T* value = columns[i].template mutable_data<T>();
    for (const auto& slice : parameters) *value++ = slice[i];
    tensors[i + 1] = &columns[i];
  }
  [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    WalkBroadcast(tensors, x.shape(), context.pool(), 1,
                  [&](const Operand* operands, int64_t first, int64_t count) {
                    Vectorized([=] {
                      MapOperands<In, std::tuple_element_t<kIndices, std::array<T, kCount>>...>(
                          operands, out + first, count, body);
                    });
                  });
  }(std::make_index_sequence<kCount>());
  return OkStatus();
}

}  // namespace grapnel

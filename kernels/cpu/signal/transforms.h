// Fourier transforms along one axis of a tensor that has elements, in its own precision.
#pragma once

#include "runtime/kernel.h"

namespace grapnel {

// Of the first `length` elements along `axis` of complex64 or complex128 values.
StatusOr<Tensor> TransformComplex(KernelContext& context, const Tensor& x, int axis, int64_t length,
                                  bool is_inverse);
// The first `length / 2 + 1` bins of the first `length` floats or doubles along the last axis.
StatusOr<Tensor> TransformReal(KernelContext& context, const Tensor& x, int64_t length);
// The reverse. What a real signal's bins cannot hold is ignored.
StatusOr<Tensor> TransformToReal(KernelContext& context, const Tensor& bins, int64_t length);

}  // namespace grapnel

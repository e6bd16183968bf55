// Softmax, and its hard forms ArgMax and ArgMin.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "kernels/compute/simd/float_loops.h"
#include "runtime/kernel.h"

namespace grapnel {
namespace {

template <bool kLog>
void SoftmaxOfDoubles(const double* x, double* y, int64_t count) {
  const double largest = *std::max_element(x, x + count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += std::exp(x[i] - largest);
  const double log_sum = std::log(sum);
  for (int64_t i = 0; i < count; ++i) {
    y[i] = kLog ? x[i] - largest - log_sum : std::exp(x[i] - largest) / sum;
  }
}

template <typename T>
Status MapRows(KernelContext& context, void (*map_row)(const T*, T*, int64_t), double cost) {
  const Tensor& x = context.input(0);
  GN_REQUIRE(x.rank() > 0, "needs logits of at least rank 1, not a scalar");
  GN_RETURN_IF_ERROR(context.AllocateOutputInPlace(0, x.shape()));
  if (x.size() == 0) return OkStatus();
  T* y = context.output(0).mutable_data<T>();
  const int64_t width = x.dim(-1);
  context.pool().ParallelFor(x.size() / width, 50 + cost * width, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      map_row(x.data<T>() + row * width, y + row * width, width);
    }
  });
  return OkStatus();
}

template <bool kLog>
Status Softmax(KernelContext& context) {
  const DType dtype = context.input(0).dtype();
  if (dtype == DType::kDouble) return MapRows(context, SoftmaxOfDoubles<kLog>, 60);
  if (dtype != DType::kFloat) return Unimplemented("no kernel for ", dtype, " elements");
  return MapRows(context, kLog ? FloatRows().log_softmax : FloatRows().softmax, 2);
}

// The first of the extreme elements. As in TensorFlow, NaN and the far infinity never win.
template <bool kMax, typename T>
int64_t FindExtreme(const T* x, int64_t count, int64_t stride) {
  T best = kMax ? std::numeric_limits<T>::lowest() : std::numeric_limits<T>::max();
  int64_t found = 0;
  for (int64_t i = 0; i < count; ++i) {
    const T value = x[i * stride];
    if (kMax ? value > best : value < best) {
      best = value;
      found = i;
    }
  }
  return found;
}

// Only the first block that holds the extreme is searched.
template <bool kMax>
int64_t FindExtremeInRow(const float* x, int64_t count) {
  constexpr int64_t kBlock = 256;
  if (count <= kBlock) return FindExtreme<kMax>(x, count, 1);
  const auto extreme_of = kMax ? FloatRows().max : FloatRows().min;
  float best = kMax ? std::numeric_limits<float>::lowest() : std::numeric_limits<float>::max();
  int64_t found = 0;
  for (int64_t first = 0; first < count; first += kBlock) {
    const float extreme = extreme_of(x + first, std::min(kBlock, count - first));
    if (std::isnan(extreme)) return FindExtreme<kMax>(x, count, 1);
    if (kMax ? extreme > best : extreme < best) {
      best = extreme;
      found = first;
    }
  }
  return found + FindExtreme<kMax>(x + found, std::min(kBlock, count - found), 1);
}

template <bool kMax>
Status ArgExtreme(KernelContext& context) {
  const Tensor& x = context.input(0);
  GN_ASSIGN_OR_RETURN(const int64_t given_axis, context.IntInput(1));
  GN_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given_axis, x.rank()));
  const int64_t count = x.dim(axis), inner = NumElements(DimSpan(x.shape()).subspan(axis + 1));
  GN_REQUIRE(count > 0, "axis ", axis, " of ", DimSpan(x.shape()), " is empty");
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  GN_ASSIGN_OR_RETURN(Tensor indices, context.Scratch(DType::kInt64, shape));
  GN_RETURN_IF_ERROR(Dispatch<float, double, int32_t, int64_t, uint32_t, uint64_t, bool>(
      x.dtype(), [&]<typename T> {
        context.pool().ParallelFor(indices.size(), 2.0 * count, [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            const T* first = x.data<T>() + i / inner * inner * count + i % inner;
            indices.mutable_data<int64_t>()[i] =
                std::is_same_v<T, float> && inner == 1
                    ? FindExtremeInRow<kMax>(x.data<float>() + i * count, count)
                    : FindExtreme<kMax>(first, count, inner);
          }
        });
        return OkStatus();
      }));
  return context.SetOutputConverted(0, indices);
}

}  // namespace

void RegisterSoftmaxKernels(KernelRegistry& kernels) {
  kernels.Add("Softmax", Softmax<false>, kHalvesAsFloat);
  kernels.Add("LogSoftmax", Softmax<true>, kHalvesAsFloat);
  kernels.Add("ArgMax", ArgExtreme<true>, kHalvesAsFloat | kSmallIntsAsInt32);
  kernels.Add("ArgMin", ArgExtreme<false>, kHalvesAsFloat | kSmallIntsAsInt32);
}

}  // namespace grapnel

#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <cmath>

#include "base/convert.h"
#include "kernels/cpu/array/array_support.h"
#include "kernels/cpu/signal/fft_plan.h"
#include "kernels/cpu/signal/transforms.h"

namespace grapnel {
namespace {

// Where lines of complex numbers lie. Distances count real numbers.
struct Layout {
  int64_t Start(int64_t line) const { return line / group * group_step + line % group * line_step; }

  int64_t group_step;
  int64_t group = 1;
  int64_t line_step = 0;
  int64_t element_step = 2;
};

// A real signal of even length is read as half as many complex numbers.
enum class Packing { kNone, kFromReal, kToReal };

struct Batch {
  int64_t lines;
  int64_t length;  // Of the complex transform.
  Layout from, to;
  bool is_inverse;
  Packing packing = Packing::kNone;
};

// Turns the transform of a packed real signal into the signal's first `half + 1` bins. On
// conjugates, it also does the reverse.
template <typename T>
void Untangle(ComplexLanes<T>* z, int64_t half, const std::complex<T>* roots) {
  for (int64_t k = 0; k <= half - k; ++k) {
    const ComplexLanes<T> a = z[k], b = Conjugate(z[half - k]);
    const ComplexLanes<T> even = (a + b) * T(0.5), odd = TimesMinusI(a - b) * (roots[k] * T(0.5));
    z[half - k] = Conjugate(even - odd);
    z[k] = even + odd;
  }
}

// The inverse is the conjugate of the forward transform of the conjugate, over the length.
template <typename T>
void TransformLanes(const FftPlan<T>& plan, const Batch& batch, const std::complex<T>* roots,
                    int64_t first, const T* x, ComplexLanes<T>* room, T* y) {
  constexpr int kLanes = ComplexLanes<T>::kLanes;
  const int64_t length = batch.length, from_step = batch.from.element_step;
  const int64_t to_step = batch.to.element_step;
  const int64_t read = length + (batch.packing == Packing::kToReal);
  const int64_t written = length + (batch.packing == Packing::kFromReal);
  const T sign = batch.is_inverse ? -1 : 1;
  const T scale = batch.is_inverse ? 1 / static_cast<T>(length) : 1;
  // Spare lanes repeat the last line, and so write the same result again.
  const T* from[kLanes];
  T* to[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) {
    const int64_t line = std::min(first + lane, batch.lines - 1);
    from[lane] = x + batch.from.Start(line);
    to[lane] = y + batch.to.Start(line);
  }
  Vectorized([=, packing = batch.packing] {
    for (int64_t k = 0; k < read; ++k) {
      typename ComplexLanes<T>::Vector re, im;
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        re[lane] = from[lane][k * from_step];
        im[lane] = from[lane][k * from_step + 1];
      }
      room[k].re = re;
      room[k].im = im * sign;
    }
    if (packing != Packing::kToReal) return;
    room[0].im = room[length].im = typename ComplexLanes<T>::Vector{};
    Untangle(room, length, roots);
  });
  ComplexLanes<T>* result = plan.Transform(room);
  Vectorized([=, packing = batch.packing] {
    if (packing == Packing::kFromReal) {
      result[length] = result[0];
      Untangle(result, length, roots);
      // Plus zero, whose sign would show in a phase.
      result[0].im = result[length].im = typename ComplexLanes<T>::Vector{};
    }
    for (int64_t k = 0; k < written; ++k) {
      const auto re = result[k].re * scale, im = result[k].im * (scale * sign);
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        to[lane][k * to_step] = re[lane];
        to[lane][k * to_step + 1] = im[lane];
      }
    }
  });
}

template <typename T>
Status TransformBatchOf(KernelContext& context, const Batch& batch, const T* x, T* y) {
  using Lanes = ComplexLanes<T>;
  const FftPlan<T> plan(batch.length);
  std::vector<std::complex<T>> roots;
  if (batch.packing != Packing::kNone) {
    const UnitRoots all(2 * batch.length);
    for (int64_t k = 0; 2 * k <= batch.length; ++k) roots.emplace_back(all[k]);
  }
  constexpr int64_t kTaskElements = 4096;
  const int64_t share = std::max<int64_t>(kTaskElements / plan.room(), 1) * Lanes::kLanes;
  const int64_t tasks = (batch.lines + share - 1) / share;
  const int64_t workers = tasks > 1 ? context.pool().size() : 1;
  GN_ASSIGN_OR_RETURN(Tensor rooms,
                      context.Scratch(DType::kUint8, {workers, plan.room(), sizeof(Lanes)}));
  const auto run = [&](int64_t task, int worker) {
    const int64_t end = std::min(batch.lines, (task + 1) * share);
    for (int64_t first = task * share; first < end; first += Lanes::kLanes) {
      TransformLanes(plan, batch, roots.data(), first, x,
                     rooms.mutable_data<Lanes>() + worker * plan.room(), y);
    }
  };
  tasks > 1 ? context.pool().Run(tasks, run) : run(0, 0);
  return OkStatus();
}

bool IsSingle(DType dtype) { return dtype == DType::kFloat || dtype == DType::kComplex64; }

Status TransformBatch(KernelContext& context, const Batch& batch, const Tensor& x, Tensor& y) {
  return IsSingle(x.dtype())
             ? TransformBatchOf(context, batch, x.data<float>(), y.mutable_data<float>())
             : TransformBatchOf(context, batch, x.data<double>(), y.mutable_data<double>());
}

// Too few lines would leave lanes idle, so a long one is transformed as a matrix. Gives the number
// of its rows, or 1.
int64_t RowsToSplitInto(int64_t lines, int64_t length) {
  constexpr int64_t kFewLines = 4, kLongLine = 1024;
  if (lines >= kFewLines || length < kLongLine) return 1;
  auto rows = static_cast<int64_t>(std::sqrt(length));
  while (length % rows != 0) --rows;
  return rows;
}

template <typename T>
void ApplyTwiddles(int64_t rows, int64_t columns, bool is_inverse, Tensor& matrices) {
  const UnitRoots roots(rows * columns);
  // A root is one for the start of a block times one for the place within it.
  constexpr int64_t kBlock = 32;
  const double sign = is_inverse ? -1 : 1;
  for (int64_t row = 0; row < matrices.size() / columns; ++row) {
    const int64_t step = row % rows;
    T* x = matrices.mutable_data<T>() + 2 * row * columns;
    double cosines[kBlock], sines[kBlock];
    for (int64_t i = 0; i < std::min(kBlock, columns); ++i) {
      cosines[i] = roots[i * step].real();
      sines[i] = roots[i * step].imag();
    }
    Vectorized([&, x, sign] {
      for (int64_t first = 0; first < columns; first += kBlock) {
        const double a = roots[first * step].real(), b = roots[first * step].imag();
        T* block = x + 2 * first;
        for (int64_t i = 0, size = std::min(kBlock, columns - first); i < size; ++i) {
          const double c = a * cosines[i] - b * sines[i],
                       s = sign * (a * sines[i] + b * cosines[i]);
          const double re = block[2 * i], im = block[2 * i + 1];
          block[2 * i] = static_cast<T>(re * c - im * s);
          block[2 * i + 1] = static_cast<T>(re * s + im * c);
        }
      }
    });
  }
}

// Transforms the columns, turns each element, and transforms the rows into columns.
Status TransformAsMatrices(KernelContext& context, const Tensor& x, int64_t given, int64_t length,
                           int64_t rows, bool is_inverse, Tensor& y) {
  const int64_t lines = y.size() / length, columns = length / rows;
  GN_ASSIGN_OR_RETURN(Tensor middle, context.Scratch(y.dtype(), y.shape()));
  GN_RETURN_IF_ERROR(TransformBatch(context,
                                    {lines * columns,
                                     rows,
                                     {2 * given, columns, 2, 2 * columns},
                                     {2 * length, columns, 2, 2 * columns},
                                     is_inverse},
                                    x, middle));
  (IsSingle(y.dtype()) ? ApplyTwiddles<float> : ApplyTwiddles<double>)(rows, columns, is_inverse,
                                                                       middle);
  return TransformBatch(
      context, {lines * rows, columns, {2 * columns}, {2 * length, rows, 2, 2 * rows}, is_inverse},
      middle, y);
}

StatusOr<Tensor> ScratchLike(KernelContext& context, const Tensor& x, DType dtype, int axis,
                             int64_t size) {
  Shape shape = x.shape();
  shape[axis] = size;
  return context.Scratch(dtype, shape);
}

bool CanPack(int64_t lines, int64_t length) {
  return length % 2 == 0 && RowsToSplitInto(lines, length) == 1;
}

// Each bin past the middle is the conjugate of its mirror image.
template <typename T>
void MirrorBins(const Tensor& bins, Tensor& all) {
  const int64_t length = all.dim(-1);
  for (int64_t line = 0; line < all.size() / length; ++line) {
    const auto* from = bins.data<std::complex<T>>() + line * bins.dim(-1);
    auto* to = all.mutable_data<std::complex<T>>() + line * length;
    for (int64_t k = 0; k < length; ++k) {
      to[k] = k == 0 || 2 * k == length ? from[k].real()
              : 2 * k < length          ? from[k]
                                        : std::conj(from[length - k]);
    }
  }
}

}  // namespace

StatusOr<Tensor> TransformComplex(KernelContext& context, const Tensor& x, int axis, int64_t length,
                                  bool is_inverse) {
  GN_ASSIGN_OR_RETURN(Tensor y, ScratchLike(context, x, x.dtype(), axis, length));
  const AxisSplit split(x.shape(), axis);
  const int64_t inner = split.inner, lines = split.outer * inner;
  if (const int64_t rows = RowsToSplitInto(lines, length); rows > 1 && inner == 1) {
    GN_RETURN_IF_ERROR(TransformAsMatrices(context, x, split.size, length, rows, is_inverse, y));
    return y;
  }
  const auto layout = [&](int64_t size) { return Layout{2 * size * inner, inner, 2, 2 * inner}; };
  GN_RETURN_IF_ERROR(TransformBatch(
      context, {lines, length, layout(split.size), layout(length), is_inverse}, x, y));
  return y;
}

StatusOr<Tensor> TransformReal(KernelContext& context, const Tensor& x, int64_t length) {
  const DType dtype = IsSingle(x.dtype()) ? DType::kComplex64 : DType::kComplex128;
  const int axis = x.rank() - 1;
  const int64_t lines = x.size() / x.dim(axis), bins = length / 2 + 1;
  GN_ASSIGN_OR_RETURN(Tensor y, ScratchLike(context, x, dtype, axis, bins));
  if (CanPack(lines, length)) {
    GN_RETURN_IF_ERROR(TransformBatch(
        context, {lines, length / 2, {x.dim(axis)}, {2 * bins}, false, Packing::kFromReal}, x, y));
    return y;
  }
  GN_ASSIGN_OR_RETURN(Tensor all, Convert(x, dtype, context.allocator()));
  GN_ASSIGN_OR_RETURN(all, TransformComplex(context, all, axis, length, false));
  CopyRows(all, {0, length}, y, {0, bins}, lines, bins, context.pool());
  return y;
}

StatusOr<Tensor> TransformToReal(KernelContext& context, const Tensor& bins, int64_t length) {
  const DType dtype = IsSingle(bins.dtype()) ? DType::kFloat : DType::kDouble;
  const int axis = bins.rank() - 1;
  const int64_t lines = bins.size() / bins.dim(axis);
  if (CanPack(lines, length)) {
    GN_ASSIGN_OR_RETURN(Tensor y, ScratchLike(context, bins, dtype, axis, length));
    GN_RETURN_IF_ERROR(TransformBatch(
        context, {lines, length / 2, {2 * bins.dim(axis)}, {length}, true, Packing::kToReal}, bins,
        y));
    return y;
  }
  GN_ASSIGN_OR_RETURN(Tensor all, ScratchLike(context, bins, bins.dtype(), axis, length));
  (IsSingle(dtype) ? MirrorBins<float> : MirrorBins<double>)(bins, all);
  GN_ASSIGN_OR_RETURN(all, TransformComplex(context, all, axis, length, true));
  return Convert(all, dtype, context.allocator());
}

}  // namespace grapnel

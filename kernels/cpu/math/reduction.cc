// Reductions and scans. Each sees its input as outer × reduced × inner and combines whole rows with
// an elementwise op's flat loop, so it needs no code of its own for each type.
#include "ops/math/reduction.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/convert.h"
#include "kernels/compute/simd/float_loops.h"
#include "kernels/cpu/math/broadcast.h"
#include "kernels/cpu/math/element_loops.h"

namespace grapnel {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// An associative operation.
struct Monoid {
  ScalarFunction function;
  double neutral;  // An infinity stands for an integer type's limit.
  float (*FloatRowLoops::*float_row)(const float*, int64_t) = nullptr;
};

constexpr Monoid kSum{ScalarFunction::kAdd, 0, &FloatRowLoops::sum};
constexpr Monoid kProduct{ScalarFunction::kMul, 1};
constexpr Monoid kMax{ScalarFunction::kMaximum, -kInfinity, &FloatRowLoops::max};
constexpr Monoid kMin{ScalarFunction::kMinimum, kInfinity, &FloatRowLoops::min};
constexpr Monoid kAll{ScalarFunction::kLogicalAnd, 1};
constexpr Monoid kAny{ScalarFunction::kLogicalOr, 0};
constexpr Monoid kLogSumExp{ScalarFunction::kLogAddExp, -kInfinity};

StatusOr<Tensor> NeutralElement(const Monoid& monoid, DType dtype) {
  const DType stored = StorageType(dtype);
  if (!IsInteger(stored) || std::abs(monoid.neutral) != kInfinity) {
    return Convert(Tensor::Scalar(monoid.neutral), dtype);
  }
  const uint64_t highest = ~uint64_t{0} >> (64 - 8 * SizeOf(stored) + !IsUnsigned(stored));
  return Convert(Tensor::Scalar(monoid.neutral > 0 ? highest : ~highest), dtype);
}

struct Extent {
  int64_t outer = 1, reduced = 1, inner = 1;
};

// The axes [begin, end) are the reduced ones.
Extent ExtentOf(DimSpan shape, size_t begin, size_t end) {
  return {NumElements(shape.first(begin)), NumElements(shape.subspan(begin, end - begin)),
          NumElements(shape.subspan(end))};
}

// Combines rows pairwise, so that rounding errors grow with the logarithm of their number.
class RowFolder {
 public:
  static constexpr int64_t kBlockBytes = 2048;

  RowFolder(const Monoid& monoid, const ElementLoop& loop)
      : loop_(loop.run),
        bytes_(SizeOf(loop.operand_type)),
        add_rows_(&monoid == &kSum && loop.operand_type == DType::kFloat ? FloatRows().add_rows
                                                                         : nullptr) {}

  int64_t bytes() const { return bytes_; }
  // The most elements in a row.
  int64_t block() const { return kBlockBytes / bytes_; }

  void Combine(const char* x, const char* y, char* out, int64_t width) const {
    const Operand operands[] = {{x, 1}, {y, 1}};
    if (width > 0) loop_(operands, out, width);
  }

  // Rows of `width` elements that start `stride` elements apart.
  void Fold(const char* from, int64_t rows, int64_t width, int64_t stride, char* out) const {
    constexpr int64_t kSequentialRows = 16;
    if (add_rows_ && rows <= kSequentialRows) {
      return add_rows_(reinterpret_cast<const float*>(from), rows, stride,
                       reinterpret_cast<float*>(out), width);
    }
    if (stride == width && 4 * width <= block()) return FoldNarrow(from, rows, width, out);
    if (rows > kSequentialRows) {
      alignas(kBufferAlignment) char second[kBlockBytes];
      Fold(from, rows / 2, width, stride, out);
      Fold(from + rows / 2 * stride * bytes_, rows - rows / 2, width, stride, second);
      return Combine(out, second, out, width);
    }
    std::memcpy(out, from, width * bytes_);
    for (int64_t row = 1; row < rows; ++row) Combine(out, from + row * stride * bytes_, out, width);
  }

 private:
  // Folds groups of adjacent rows as wide rows, and then halves the one group that is left.
  void FoldNarrow(const char* from, int64_t rows, int64_t width, char* out) const {
    alignas(kBufferAlignment) char group[kBlockBytes];
    int64_t left = std::min(rows, block() / width);
    const int64_t groups = rows / left, wide = left * width;
    if (groups == 1) {
      std::memcpy(group, from, wide * bytes_);
    } else {
      Fold(from, groups, wide, wide, group);
    }
    Combine(group, from + groups * wide * bytes_, group, rows % left * width);
    for (; left > 1; left -= left / 2) {
      Combine(group, group + (left - left / 2) * width * bytes_, group, left / 2 * width);
    }
    std::memcpy(out, group, width * bytes_);
  }

  FlatLoop loop_;
  int64_t bytes_;
  decltype(FloatRowLoops::add_rows) add_rows_;
};

StatusOr<Tensor> ReduceMiddle(KernelContext& context, const Monoid& monoid, const ElementLoop& loop,
                              const Tensor& x, const Extent& extent) {
  const auto& [outer, reduced, inner] = extent;
  GN_ASSIGN_OR_RETURN(Tensor y, context.Scratch(x.dtype(), {outer * inner}));
  if (extent.inner == 1 && x.dtype() == DType::kFloat && monoid.float_row) {
    const auto reduce_row = FloatRows().*monoid.float_row;
    context.pool().ParallelFor(outer, 10 + 0.25 * reduced, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        y.mutable_data<float>()[i] =
            reduce_row(x.data<float>() + i * extent.reduced, extent.reduced);
      }
    });
    return y;
  }
  const RowFolder folder(monoid, loop);
  const int64_t width = std::min(inner, folder.block()), blocks = (inner + width - 1) / width;
  context.pool().ParallelFor(
      outer * blocks, 20 + loop.cost * reduced * width, [&](int64_t begin, int64_t end) {
        for (int64_t task = begin; task < end; ++task) {
          const int64_t slab = task / blocks * extent.inner, column = task % blocks * width;
          folder.Fold(x.data() + (slab * extent.reduced + column) * folder.bytes(), extent.reduced,
                      std::min(width, extent.inner - column), extent.inner,
                      y.mutable_data() + (slab + column) * folder.bytes());
        }
      });
  return y;
}

// Many short rows, as of a bias's gradient, are too few tasks. So equal parts of them are reduced
// first, whose number depends on the sizes alone.
StatusOr<Tensor> ReduceInParts(KernelContext& context, const Monoid& monoid,
                               const ElementLoop& loop, const Tensor& x, const Extent& extent) {
  constexpr int64_t kMaxParts = 8, kMinPartElements = 16 << 10, kMinPartRows = 16;
  const int64_t most = std::min({kMaxParts / extent.outer, extent.reduced / kMinPartRows,
                                 extent.reduced * extent.inner / kMinPartElements});
  int64_t parts = 1;
  while (2 * parts <= most && extent.reduced % (2 * parts) == 0) parts *= 2;
  if (parts == 1 || extent.inner == 1) return ReduceMiddle(context, monoid, loop, x, extent);
  GN_ASSIGN_OR_RETURN(const Tensor partial,
                      ReduceMiddle(context, monoid, loop, x,
                                   {extent.outer * parts, extent.reduced / parts, extent.inner}));
  return ReduceMiddle(context, monoid, loop, partial, {extent.outer, parts, extent.inner});
}

// The result's type may be wider than the input's.
StatusOr<Tensor> Reduce(KernelContext& context, const Monoid& monoid, const Tensor& input,
                        const ReducedAxes& axes, bool keep_dims) {
  GN_REQUIRE(IsPlain(input.dtype()), "cannot reduce ", input.dtype(), " elements");
  GN_ASSIGN_OR_RETURN(const ElementLoop loop, FindElementLoop(monoid.function, input.dtype()));
  const Shape output_shape = axes.OutputDims(input.shape(), keep_dims);
  if (input.size() == 0) {
    GN_ASSIGN_OR_RETURN(const Tensor neutral, NeutralElement(monoid, input.dtype()));
    GN_ASSIGN_OR_RETURN(Tensor y, context.Scratch(input.dtype(), output_shape));
    for (int64_t at = 0; at < y.byte_size(); at += neutral.byte_size()) {
      std::memcpy(y.mutable_data() + at, neutral.data(), neutral.byte_size());
    }
    return y;
  }
  GN_ASSIGN_OR_RETURN(Tensor x, Convert(input, loop.operand_type, context.allocator()));
  // One pass for each run of adjacent reduced axes, outermost first, where rows are longest.
  Shape shape = input.shape();
  for (int begin = 0, end = 0; begin < input.rank(); begin = end + 1) {
    end = begin;
    while (end < input.rank() && (axes.contains(end) || shape[end] == 1)) ++end;
    const Extent extent = ExtentOf(shape, begin, end);
    if (extent.reduced == 1) continue;
    GN_ASSIGN_OR_RETURN(x, ReduceInParts(context, monoid, loop, x, extent));
    std::fill(shape.begin() + begin, shape.begin() + end, 1);
  }
  x.Reshape(output_shape);
  return x;
}

// Reduces `x`, which has the shape of input 0, as the node asks.
StatusOr<Tensor> ReduceAsAsked(KernelContext& context, const Monoid& monoid, const Tensor& x) {
  GN_ASSIGN_OR_RETURN(const ReducedAxes axes,
                      ReducedAxes::Parse(context.input(1).ToInts(), x.rank()));
  return Reduce(context, monoid, x, axes, context.attr("keep_dims").boolean());
}

// f(x), or f(x, y) where y is given and broadcasts to x. The result's type may be wider.
StatusOr<Tensor> Apply(KernelContext& context, ScalarFunction function, Tensor x, Tensor y = {}) {
  GN_ASSIGN_OR_RETURN(const ElementLoop loop, FindElementLoop(function, x.dtype()));
  GN_ASSIGN_OR_RETURN(x, Convert(x, loop.operand_type, context.allocator()));
  GN_ASSIGN_OR_RETURN(y, y.valid() ? Convert(y, loop.operand_type, context.allocator()) : x);
  GN_ASSIGN_OR_RETURN(Tensor result, context.Scratch(loop.result_type, x.shape()));
  MapBroadcast(loop.run, {&x, &y}, result, context.pool(), loop.cost);
  return result;
}

template <const Monoid& kMonoid>
Status Reduction(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const Tensor y, ReduceAsAsked(context, kMonoid, context.input(0)));
  return context.SetOutputConverted(0, y);
}

Status Mean(KernelContext& context) {
  // Integers are summed in 64 bits, so that the mean is right even where the sum does not fit.
  const DType dtype = context.input(0).dtype();
  const DType wide = IsInteger(dtype) && SizeOf(dtype) < 8 ? DType::kInt64 : dtype;
  GN_ASSIGN_OR_RETURN(const Tensor x, context.InputAs(0, wide));
  GN_ASSIGN_OR_RETURN(const Tensor sum, ReduceAsAsked(context, kSum, x));
  const int64_t count = x.size() / std::max<int64_t>(sum.size(), 1);
  if (dtype == DType::kFloat) {
    GN_RETURN_IF_ERROR(context.AllocateOutput(0, sum.shape()));
    MapFloats(FindFloatLoop(ScalarFunction::kDiv), sum.data<float>(), static_cast<float>(count),
              context.output(0).mutable_data<float>(), sum.size());
    return OkStatus();
  }
  GN_ASSIGN_OR_RETURN(const Tensor mean,
                      Apply(context, ScalarFunction::kDiv, sum, Tensor::Scalar(count)));
  return context.SetOutputConverted(0, mean);
}

Status EuclideanNorm(KernelContext& context) {
  const Tensor& x = context.input(0);
  GN_ASSIGN_OR_RETURN(const Tensor conjugate,
                      IsComplex(x.dtype()) ? Apply(context, ScalarFunction::kConj, x) : x);
  GN_ASSIGN_OR_RETURN(const Tensor squares, Apply(context, ScalarFunction::kMul, x, conjugate));
  GN_ASSIGN_OR_RETURN(Tensor sum, ReduceAsAsked(context, kSum, squares));
  if (IsInteger(x.dtype())) {
    GN_ASSIGN_OR_RETURN(sum, Convert(sum, x.dtype()));
  }
  GN_ASSIGN_OR_RETURN(sum, Convert(sum, DType::kDouble));
  GN_ASSIGN_OR_RETURN(const Tensor norm, Apply(context, ScalarFunction::kSqrt, sum));
  return context.SetOutputConverted(0, norm);
}

// The sum over every axis but `kept`, which need not exist.
StatusOr<Tensor> SumAllBut(KernelContext& context, const Tensor& x, int kept) {
  Dims others;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != kept) others.push_back(axis);
  }
  GN_ASSIGN_OR_RETURN(const ReducedAxes axes, ReducedAxes::Parse(others, x.rank()));
  return Reduce(context, kSum, x, axes, /*keep_dims=*/false);
}

// A block at a time, so that the squares never leave the cache.
double SumOfSquares(absl::Span<const float> x) {
  constexpr size_t kBlock = 2048;
  const FlatLoop square = FindFloatLoop(ScalarFunction::kSquare);
  alignas(kBufferAlignment) float squares[kBlock];
  double sum = 0;
  for (size_t first = 0; first < x.size(); first += kBlock) {
    const absl::Span<const float> block = x.subspan(first, kBlock);
    MapFloats(square, block.data(), squares, std::ssize(block));
    sum += FloatRows().sum(squares, std::ssize(block));
  }
  return sum;
}

Status L2Loss(KernelContext& context) {
  if (const Tensor& x = context.input(0); x.dtype() == DType::kFloat) {
    return context.SetOutputConverted(0, Tensor::Scalar(SumOfSquares(x.values<float>()) / 2));
  }
  GN_ASSIGN_OR_RETURN(const Tensor squares,
                      Apply(context, ScalarFunction::kSquare, context.input(0)));
  GN_ASSIGN_OR_RETURN(const Tensor sum, SumAllBut(context, squares, -1));
  GN_ASSIGN_OR_RETURN(const Tensor half,
                      Apply(context, ScalarFunction::kDiv, sum, Tensor::Scalar(2)));
  return context.SetOutputConverted(0, half);
}

Status BiasAddGrad(KernelContext& context) {
  const Tensor& x = context.input(0);
  GN_REQUIRE(x.rank() >= 2, "needs at least rank 2, not ", DimSpan(x.shape()));
  const int channel_axis = context.attr("data_format").string() == "NCHW" ? 1 : x.rank() - 1;
  GN_ASSIGN_OR_RETURN(const Tensor sum, SumAllBut(context, x, channel_axis));
  return context.SetOutputConverted(0, sum);
}

Status Scan(KernelContext& context, const Monoid& monoid) {
  const Tensor& input = context.input(0);
  GN_ASSIGN_OR_RETURN(const int64_t given_axis, context.IntInput(1));
  GN_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given_axis, input.rank()));
  if (input.size() == 0) return context.AllocateOutput(0, input.shape());
  GN_ASSIGN_OR_RETURN(const ElementLoop loop, FindElementLoop(monoid.function, input.dtype()));
  GN_ASSIGN_OR_RETURN(const Tensor neutral, NeutralElement(monoid, loop.operand_type));
  GN_ASSIGN_OR_RETURN(const Tensor x, context.InputAs(0, loop.operand_type));
  GN_ASSIGN_OR_RETURN(Tensor y, context.Scratch(x.dtype(), x.shape()));
  const Extent extent = ExtentOf(x.shape(), axis, axis + 1);
  const bool exclusive = context.attr("exclusive").boolean();
  const bool reverse = context.attr("reverse").boolean();
  const int64_t row_bytes = extent.inner * SizeOf(x.dtype());
  const int64_t step = reverse ? -row_bytes : row_bytes;
  const double cost = extent.reduced * (10 + loop.cost * extent.inner);
  context.pool().ParallelFor(extent.outer, cost, [&](int64_t begin, int64_t end) {
    for (int64_t slab = begin; slab < end; ++slab) {
      int64_t at = (slab * extent.reduced + (reverse ? extent.reduced - 1 : 0)) * row_bytes;
      Operand total{neutral.data(), 0};
      for (int64_t row = 0; row < extent.reduced; ++row, at += step) {
        const Operand term =
            exclusive && row == 0 ? total : Operand{x.data() + (exclusive ? at - step : at), 1};
        const Operand operands[] = {total, term};
        loop.run(operands, y.mutable_data() + at, extent.inner);
        total = {y.data() + at, 1};
      }
    }
  });
  return context.SetOutputConverted(0, y);
}

template <const Monoid& kMonoid>
Status Cumulative(KernelContext& context) {
  return Scan(context, kMonoid);
}

}  // namespace

void RegisterReductionKernels(KernelRegistry& kernels) {
  kernels.Add("Sum", Reduction<kSum>);
  kernels.Add("Prod", Reduction<kProduct>);
  kernels.Add("Max", Reduction<kMax>);
  kernels.Add("Min", Reduction<kMin>);
  kernels.Add("All", Reduction<kAll>);
  kernels.Add("Any", Reduction<kAny>);
  kernels.Add("Mean", Mean);
  kernels.Add("EuclideanNorm", EuclideanNorm);
  kernels.Add("L2Loss", L2Loss);
  kernels.Add("BiasAddGrad", BiasAddGrad);
  kernels.Add("Cumsum", Cumulative<kSum>);
  kernels.Add("Cumprod", Cumulative<kProduct>);
  kernels.Add("CumulativeLogsumexp", Cumulative<kLogSumExp>);
}

}  // namespace grapnel

// Kernels that sort values into bins.
#include "kernels/compute/simd/vectorized.h"

// After vectorized.h, which sets an option.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dispatch.h"
#include "kernels/cpu/math/conversion.h"
#include "runtime/kernel.h"

namespace grapnel {
namespace {

Status AllocateEmptyBins(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  Tensor& bins = context.output(0);
  GN_REQUIRE(bins.valid() && IsPlain(bins.dtype()), "cannot count in ", context.output_type(0));
  if (bins.size() > 0) std::memset(bins.mutable_data(), 0, bins.byte_size());
  return OkStatus();
}

// The values up to `end` that count in one row of the output.
struct RowRun {
  int64_t row, end;
};

// Gives how many values come before a negative one. `weights` may be null.
template <typename T, typename Index>
int64_t CountRun(absl::Span<const Index> values, const T* weights, bool binary, int64_t bins,
                 T* totals) {
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t bin = values[i];
    if (static_cast<uint64_t>(bin) >= bins) [[unlikely]] {
      if (bin < 0) return static_cast<int64_t>(i);
    } else if (binary) {
      totals[bin] = 1;
    } else if constexpr (std::is_integral_v<T>) {
      __builtin_add_overflow(totals[bin], weights ? weights[i] : 1, &totals[bin]);
    } else {
      totals[bin] += weights ? weights[i] : 1;
    }
  }
  return std::ssize(values);
}

// `run_from(i)` gives the run that starts at value i. The weights are the last input.
Status CountValues(KernelContext& context, int values_input,
                   absl::FunctionRef<RowRun(int64_t)> run_from) {
  GN_RETURN_IF_ERROR(AllocateEmptyBins(context));
  const bool is_narrow = context.input(values_input).dtype() == DType::kInt32;
  GN_ASSIGN_OR_RETURN(const Tensor values,
                      context.InputAs(values_input, is_narrow ? DType::kInt32 : DType::kInt64));
  const Tensor& weights = context.input(context.num_inputs() - 1);
  GN_REQUIRE(weights.size() == 0 || weights.shape() == values.shape(), "weights of shape ",
             DimSpan(weights.shape()), " do not fit values of shape ", DimSpan(values.shape()));
  const bool binary = context.attr("binary_output").boolean();
  Tensor& output = context.output(0);
  const int64_t bins = output.dim(-1), rows = output.rank() == 2 ? output.dim(0) : 1;
  return Dispatch<float, double, int32_t, int64_t>(weights.dtype(), [&]<typename T>() -> Status {
    for (int64_t i = 0; i < values.size();) {
      const RowRun run = run_from(i);
      GN_REQUIRE(run.row >= 0 && run.row < rows, "value ", i, " lies in row ", run.row, " of ",
                 rows);
      const auto count = [&](auto all) {
        return CountRun(all.subspan(i, run.end - i),
                        weights.size() > 0 ? weights.data<T>() + i : nullptr, binary, bins,
                        output.mutable_data<T>() + run.row * bins);
      };
      i += is_narrow ? count(values.values<int32_t>()) : count(values.values<int64_t>());
      GN_REQUIRE(i == run.end, "cannot count the negative value ", values.IntAt(i));
    }
    return OkStatus();
  });
}

Status Bincount(KernelContext& context) {
  return CountValues(context, 0, [&](int64_t) { return RowRun{0, context.input(0).size()}; });
}

Status DenseBincount(KernelContext& context) {
  const Tensor& values = context.input(0);
  return CountValues(context, 0, [&](int64_t i) {
    const int64_t length = values.rank() == 2 ? values.dim(1) : values.size();
    return RowRun{i / length, i + length};
  });
}

Status RaggedBincount(KernelContext& context) {
  const auto splits = context.input(0).values<int64_t>();
  GN_REQUIRE(!splits.empty() && splits.front() == 0 && splits.back() == context.input(1).size() &&
                 std::is_sorted(splits.begin(), splits.end()),
             "splits must rise from 0 to the number of values, ", context.input(1).size());
  return CountValues(context, 1, [&](int64_t i) {
    const int64_t* end = std::upper_bound(splits.begin(), splits.end(), i);
    return RowRun{end - splits.begin() - 1, *end};
  });
}

Status SparseBincount(KernelContext& context) {
  const Tensor& indices = context.input(0);
  const int64_t count = context.input(1).size(), rank = context.input(2).size();
  GN_REQUIRE(indices.shape() == Shape({count, rank}), "indices of shape ", DimSpan(indices.shape()),
             " do not fit ", count, " values of rank ", rank);
  return CountValues(context, 1, [&](int64_t i) {
    if (rank == 1) return RowRun{0, count};
    RowRun run{indices.data<int64_t>()[i * rank], i + 1};
    while (run.end < count && indices.data<int64_t>()[run.end * rank] == run.row) ++run.end;
    return run;
  });
}

Status HistogramFixedWidth(KernelContext& context) {
  GN_RETURN_IF_ERROR(AllocateEmptyBins(context));
  const int64_t bins = context.output(0).size();
  GN_REQUIRE(bins > 0, "needs at least one bin");
  const Tensor& range = context.input(1);
  GN_REQUIRE(
      range.shape() == Shape{2} && IsPlain(range.dtype()) && range.DoubleAt(0) < range.DoubleAt(1),
      "value_range must be two rising numbers, not ", range.ToString(2));
  const Tensor& values = context.input(0);
  GN_REQUIRE(IsPlain(values.dtype()), "cannot count ", values.dtype(), " values");
  // Offset and width round as TensorFlow's do, which decides values on a bin's edge.
  const auto bin_of = [low = range.DoubleAt(0), is_float = range.dtype() == DType::kFloat,
                       width = range.DoubleAt(1) / bins - range.DoubleAt(0) / bins,
                       last = static_cast<double>(bins - 1)](double x) {
    const double offset = is_float ? static_cast<float>(x - low) : x - low;
    const double position = std::min(offset / width, last);
    return static_cast<int32_t>(position > 0 ? position : std::isnan(x) ? -1 : 0);
  };
  GN_ASSIGN_OR_RETURN(Tensor counts, Tensor::Zeros(DType::kInt64, {bins}));
  constexpr int64_t kBlock = 512;
  double wide[kBlock];
  int32_t found[kBlock];
  for (int64_t first = 0; first < values.size(); first += kBlock) {
    const int64_t size = std::min(kBlock, values.size() - first);
    ConvertVectorized(values.dtype(), values.data() + first * SizeOf(values.dtype()),
                      DType::kDouble, wide, size);
    Vectorized([&] { MapBlock(found, size, bin_of, wide); });
    GN_REQUIRE(CountRun<int64_t>(absl::MakeConstSpan(found, size), nullptr, false, bins,
                                 counts.mutable_data<int64_t>()) == size,
               "cannot count NaN");
  }
  return context.SetOutputConverted(0, counts);
}

Status Bucketize(KernelContext& context) {
  const std::vector<float>& boundaries = context.attr("boundaries").reals();
  GN_REQUIRE(std::is_sorted(boundaries.begin(), boundaries.end()), "the boundaries are not sorted");
  const Tensor& x = context.input(0);
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, x.shape()));
  auto* bucket = context.output(0).mutable_data<int32_t>();
  return Dispatch<float, double, int32_t, int64_t>(x.dtype(), [&]<typename T>() {
    for (const T value : x.values<T>()) {
      *bucket++ =
          std::upper_bound(boundaries.begin(), boundaries.end(), value) - boundaries.begin();
    }
    return OkStatus();
  });
}

}  // namespace

void RegisterHistogramKernels(KernelRegistry& kernels) {
  kernels.Add("Bincount", Bincount);
  kernels.Add("DenseBincount", DenseBincount);
  kernels.Add("RaggedBincount", RaggedBincount);
  kernels.Add("SparseBincount", SparseBincount);
  kernels.Add("HistogramFixedWidth", HistogramFixedWidth);
  kernels.Add("Bucketize", Bucketize);
}

}  // namespace grapnel

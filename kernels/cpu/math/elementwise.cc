// Kernels that run one flat loop over their broadcast inputs, and Cast and CheckNumerics.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/convert.h"
#include "kernels/cpu/math/broadcast.h"
#include "kernels/cpu/math/conversion.h"
#include "kernels/cpu/math/element_loops.h"
#include "kernels/cpu/state/variant.h"
#include "ops/math/scalar_op.h"

namespace grapnel {
namespace {

// Three inputs, or fewer and a parameter.
constexpr int kMaxLoopOperands = 3;

class MapKernel : public Kernel {
 public:
  // `parameter`, where valid, follows the inputs as one more operand.
  MapKernel(const KernelSetup& setup, const ElementLoop& loop, Tensor parameter)
      : loop_(loop),
        converts_(StorageType(setup.input_types.back()) != loop.operand_type ||
                  StorageType(setup.node.outputs[0].dtype) != loop.result_type),
        largest_in_place_(!converts_ && IsPlain(setup.input_types[0]) &&
                                  setup.input_types[0] == setup.node.outputs[0].dtype
                              ? static_cast<int32_t>(kTinyCost / loop.cost)
                              : 0),
        parameter_(std::move(parameter)) {}

  Status Compute(KernelContext& context) const override {
    if (MapSmallInPlace(context)) return OkStatus();
    const Tensor* operands[kMaxLoopOperands];
    int count = 0;
    for (; count < context.num_inputs(); ++count) operands[count] = &context.input(count);
    if (parameter_.valid()) operands[count++] = &parameter_;
    return Map(context, OperandTensors(operands, count));
  }

 protected:
  // Sets the output. It may reuse an input's buffer, which must then be among the operands.
  Status Map(KernelContext& context, OperandTensors operands) const {
    const Tensor* widest = operands[0];
    for (const Tensor* operand : operands.subspan(1)) {
      if (widest->rank() == 0) {
        widest = operand;
      } else if (operand->rank() != 0 && operand->shape() != widest->shape()) {
        GN_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapeOf(operands));
        return MapTo(context, operands, shape);
      }
    }
    return MapTo(context, operands, widest->shape());
  }

 private:
  // Most ops of a loop's body or a shape computation: their first input can become the output, and
  // the general way would cost more than their arithmetic.
  bool MapSmallInPlace(KernelContext& context) const {
    const Tensor& first = context.input(0);
    const int64_t size = first.size();
    if (size == 0 || size > largest_in_place_ || !context.is_expiring(0) || !first.is_unique()) {
      return false;
    }
    Operand operands[kMaxLoopOperands] = {{first.data(), 1}};
    int count = 1;
    for (; count < context.num_inputs(); ++count) {
      const Tensor& other = context.input(count);
      if (other.rank() != 0 && other.shape() != first.shape()) return false;
      operands[count] = {other.data(), other.size() == size};
    }
    if (parameter_.valid()) operands[count] = {parameter_.data(), size == 1};
    Tensor& output = context.output(0) = context.TakeInput(0);
    loop_.run(operands, output.mutable_data(), size);
    return true;
  }

  Status MapTo(KernelContext& context, OperandTensors operands, DimSpan shape) const {
    if (converts_) [[unlikely]] {
      return MapConverted(context, operands, shape);
    }
    GN_RETURN_IF_ERROR(context.AllocateOutputInPlace(0, shape, context.num_inputs()));
    MapBroadcast(loop_.run, operands, context.output(0), context.pool(), loop_.cost);
    return OkStatus();
  }

  // Converts a block at a time, which stays in the first-level cache.
  Status MapConverted(KernelContext& context, OperandTensors operands, DimSpan shape) const {
    constexpr int64_t kBlockBytes = 4096;
    const DType result_type = context.output_type(0);
    for (const Tensor* operand : operands) {
      GN_REQUIRE(IsPlain(operand->dtype()) && IsPlain(result_type), "cannot convert ",
                 operand->dtype(), " to ", result_type);
    }
    GN_RETURN_IF_ERROR(context.AllocateOutput(0, shape));
    char* result = context.output(0).mutable_data();
    const int64_t block =
        kBlockBytes / std::max(SizeOf(loop_.operand_type), SizeOf(loop_.result_type));
    const auto map = [&](const Operand* given, int64_t first, int64_t count) {
      alignas(kBufferAlignment) char wide[kMaxLoopOperands + 1][kBlockBytes];
      for (int64_t done = 0; done < count; done += block) {
        const int64_t size = std::min(block, count - done);
        Operand converted[kMaxLoopOperands];
        for (size_t i = 0; i < operands.size(); ++i) {
          const auto [data, step] = given[i];
          const DType dtype = operands[i]->dtype();
          converted[i] = {static_cast<const char*>(data) + done * step * SizeOf(dtype), step};
          if (dtype == DType::kBool || dtype == loop_.operand_type) continue;
          ConvertVectorized(dtype, converted[i].data, loop_.operand_type, wide[i], step ? size : 1);
          converted[i].data = wide[i];
        }
        loop_.run(converted, wide[kMaxLoopOperands], size);
        ConvertVectorized(loop_.result_type, wide[kMaxLoopOperands], result_type,
                          result + (first + done) * SizeOf(result_type), size);
      }
    };
    WalkBroadcast(operands, shape, context.pool(), loop_.cost + 1, map);
    return OkStatus();
  }

  ElementLoop loop_;
  bool converts_;
  int32_t largest_in_place_;
  Tensor parameter_;
};

// Refuses the second operands for which an integer op has no result.
template <bool kIsPower>
class IntegerDomainKernel : public MapKernel {
 public:
  using MapKernel::MapKernel;

  Status Compute(KernelContext& context) const override {
    const Tensor& y = context.input(1);
    const int64_t used = context.input(0).size() > 0 ? y.size() : 0;
    for (int64_t i = 0; i < used; ++i) {
      const int64_t value = y.IntAt(i);
      GN_REQUIRE(kIsPower || value != 0, "integer division by zero");
      GN_REQUIRE(!kIsPower || value >= 0 || IsUnsigned(y.dtype()),
                 "cannot raise an integer to the negative power ", value);
    }
    return MapKernel::Compute(context);
  }
};

class EqualShapesKernel : public MapKernel {
 public:
  using MapKernel::MapKernel;

  Status Compute(KernelContext& context) const override {
    const DimSpan x = context.input(0).shape(), y = context.input(1).shape();
    GN_REQUIRE(x == y, "needs inputs of one shape, not ", x, " and ", y);
    return MapKernel::Compute(context);
  }
};

// Equal and NotEqual without `incompatible_shape_error`.
template <bool kIfIncompatible>
class LenientEqualityKernel : public MapKernel {
 public:
  using MapKernel::MapKernel;

  Status Compute(KernelContext& context) const override {
    if (BroadcastShapeOf({&context.input(0), &context.input(1)}).ok()) {
      return MapKernel::Compute(context);
    }
    context.output(0) = Tensor::Scalar(kIfIncompatible);
    return OkStatus();
  }
};

// For three inputs, each from `kFirst` on a scalar or of the output's shape.
template <int kFirst>
class ScalarOrWholeKernel : public MapKernel {
 public:
  using MapKernel::MapKernel;

  Status Compute(KernelContext& context) const override {
    int whole = 0;
    while (kFirst == 0 && whole < 2 && context.input(whole).rank() == 0) ++whole;
    const DimSpan expected = context.input(whole).shape();
    for (int i = kFirst; i < 3; ++i) {
      const DimSpan shape = context.input(i).shape();
      GN_REQUIRE(shape.empty() || shape == expected, "input ", i, " must be a scalar or of shape ",
                 expected, ", not ", shape);
    }
    return MapKernel::Compute(context);
  }
};

// A vector as a tensor that broadcasts along the axis that has `trailing` axes after it.
Tensor AlongAxis(const Tensor& vector, int trailing) {
  Shape shape(trailing + 1, 1);
  shape[0] = vector.size();
  return vector.Reshaped(shape);
}

class SelectKernel : public MapKernel {
 public:
  using MapKernel::MapKernel;

  Status Compute(KernelContext& context) const override {
    const Tensor &condition = context.input(0), &x = context.input(1), &y = context.input(2);
    GN_REQUIRE(x.shape() == y.shape(), "cannot select between shapes ", DimSpan(x.shape()), " and ",
               DimSpan(y.shape()));
    if (condition.rank() == 0) {
      context.output(0) = context.TakeInput(*condition.data<bool>() ? 1 : 2);
      return OkStatus();
    }
    if (condition.shape() == x.shape()) return MapKernel::Compute(context);
    GN_REQUIRE(condition.rank() == 1 && x.rank() > 1 && condition.size() == x.dim(0),
               "a condition of shape ", DimSpan(condition.shape()), " fits neither the rows nor ",
               "the elements of ", DimSpan(x.shape()));
    const Tensor rows = AlongAxis(condition, x.rank() - 1);
    return Map(context, {&rows, &x, &y});
  }
};

template <bool kChannelsFirst>
class BiasAddKernel : public MapKernel {
 public:
  using MapKernel::MapKernel;

  Status Compute(KernelContext& context) const override {
    const Tensor &value = context.input(0), &bias = context.input(1);
    GN_REQUIRE(
        value.rank() >= 2 && bias.rank() == 1 && bias.size() == value.dim(kChannelsFirst ? 1 : -1),
        "a bias of shape ", DimSpan(bias.shape()), " does not fit the channels of ",
        DimSpan(value.shape()));
    if (!kChannelsFirst) return Map(context, {&value, &bias});
    const Tensor planes = AlongAxis(bias, value.rank() - 2);
    return Map(context, {&value, &planes});
  }
};

// The attribute or the bit width that a function's loop takes after the inputs, if any.
StatusOr<Tensor> LoopParameter(const KernelSetup& setup, const ScalarOp& scalar,
                               DType operand_type) {
  float value = 0;
  if (scalar.form.parameter) {
    value = setup.node.attrs[scalar.form.parameter].real();
  } else if (scalar.Has(ScalarOp::kTakesBitWidth)) {
    value = static_cast<float>(8 * SizeOf(setup.input_types[0]));
  } else {
    return Tensor();
  }
  return Convert(Tensor::Scalar(value), operand_type);
}

template <typename KernelType>
KernelOr Make(const KernelSetup& setup, ScalarFunction function) {
  GN_ASSIGN_OR_RETURN(const ElementLoop loop,
                      FindNarrowestLoop(function, setup.input_types.back()));
  GN_ASSIGN_OR_RETURN(Tensor parameter,
                      LoopParameter(setup, ScalarOpOf(function), loop.operand_type));
  return std::unique_ptr<Kernel>(new KernelType(setup, loop, std::move(parameter)));
}

KernelOr MakeScalarOp(const KernelSetup& setup) {
  using enum ScalarFunction;
  const ScalarOp& scalar = *setup.node.As<ScalarOp>();
  const ScalarFunction function = scalar.function;
  if (IsInteger(StorageType(setup.input_types[0]))) {
    if (scalar.Has(ScalarOp::kIntegerDivision)) {
      return Make<IntegerDomainKernel</*kIsPower=*/false>>(setup, function);
    }
    if (function == kPow) return Make<IntegerDomainKernel</*kIsPower=*/true>>(setup, function);
  }
  if (scalar.form.needs_equal_shapes) return Make<EqualShapesKernel>(setup, function);
  if ((function == kEqual || function == kNotEqual) &&
      !setup.node.attrs["incompatible_shape_error"].boolean()) {
    return function == kEqual ? Make<LenientEqualityKernel<false>>(setup, function)
                              : Make<LenientEqualityKernel<true>>(setup, function);
  }
  if (function == kBetainc) return Make<ScalarOrWholeKernel<0>>(setup, function);
  if (function == kClipByValue) return Make<ScalarOrWholeKernel<1>>(setup, function);
  return Make<MapKernel>(setup, function);
}

KernelOr MakeSelect(const KernelSetup& setup) {
  return Make<SelectKernel>(setup, ScalarFunction::kSelect);
}

KernelOr MakeBiasAdd(const KernelSetup& setup) {
  const std::string& format = setup.node.attrs["data_format"].string();
  if (format == "NCHW") return Make<BiasAddKernel<true>>(setup, ScalarFunction::kAdd);
  GN_REQUIRE(format.empty() || format == "NHWC", "unknown data_format '", format, "'");
  return Make<BiasAddKernel<false>>(setup, ScalarFunction::kAdd);
}

Status AddN(KernelContext& context) {
  GN_REQUIRE(context.num_inputs() > 0, "needs at least one input");
  if (context.num_inputs() == 1) {
    context.output(0) = context.TakeInput(0);
    return OkStatus();
  }
  if (context.output_type(0) == DType::kVariant) {
    for (int i = 0; i < context.num_inputs(); ++i) {
      GN_RETURN_IF_ERROR(AddInto(context, context.output(0), context.input(i)));
    }
    return OkStatus();
  }
  GN_ASSIGN_OR_RETURN(const ElementLoop add,
                      FindElementLoop(ScalarFunction::kAdd, context.input(0).dtype()));
  GN_ASSIGN_OR_RETURN(Tensor sum, Convert(context.TakeInput(0), add.operand_type));
  for (int i = 1; i < context.num_inputs(); ++i) {
    GN_ASSIGN_OR_RETURN(const Tensor term, context.InputAs(i, add.operand_type));
    GN_REQUIRE(term.shape() == sum.shape(), "input ", i, " has shape ", DimSpan(term.shape()),
               ", but input 0 has ", DimSpan(sum.shape()));
    GN_ASSIGN_OR_RETURN(Tensor next,
                        sum.is_unique() ? sum : context.Scratch(sum.dtype(), sum.shape()));
    MapBroadcast(add.run, {&sum, &term}, next, context.pool(), add.cost);
    sum = std::move(next);
  }
  return context.SetOutputConverted(0, sum);
}

int MantissaBits(DType dtype) {
  if (IsHalfWidth(dtype)) return dtype == DType::kHalf ? 10 : 7;
  return dtype == DType::kFloat || dtype == DType::kComplex64 ? 23 : 52;
}

// Clears the mantissa bits that `to` lacks, so that converting rounds toward zero.
StatusOr<Tensor> TruncatedFor(DType to, const Tensor& x) {
  GN_ASSIGN_OR_RETURN(Tensor wide,
                      Convert(x, IsComplex(x.dtype()) ? DType::kComplex128 : DType::kDouble));
  GN_ASSIGN_OR_RETURN(wide, wide.Clone());
  const uint64_t kept = ~uint64_t{0} << (MantissaBits(DType::kDouble) - MantissaBits(to));
  for (double& part : absl::MakeSpan(wide.mutable_data<double>(), wide.byte_size() / 8)) {
    if (!std::isnan(part)) part = std::bit_cast<double>(std::bit_cast<uint64_t>(part) & kept);
  }
  return wide;
}

Status Cast(KernelContext& context) {
  const DType from = context.input(0).dtype(), to = context.output_type(0);
  if (from == to) {
    context.output(0) = context.TakeInput(0);
    return OkStatus();
  }
  if (!IsPlain(from) || !IsPlain(to)) return Unimplemented("cannot cast ", from, " to ", to);
  const auto is_inexact = [](DType dtype) { return IsFloating(dtype) || IsComplex(dtype); };
  if (is_inexact(from) && is_inexact(to) && MantissaBits(to) < MantissaBits(from) &&
      context.attr("Truncate").boolean()) {
    GN_ASSIGN_OR_RETURN(const Tensor truncated, TruncatedFor(to, context.input(0)));
    return context.SetOutputConverted(0, truncated);
  }
  const Tensor& x = context.input(0);
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, x.shape()));
  char* y = context.output(0).mutable_data();
  context.pool().ParallelFor(x.size(), 1, [&](int64_t begin, int64_t end) {
    ConvertVectorized(from, x.data() + begin * SizeOf(from), to, y + begin * SizeOf(to),
                      end - begin);
  });
  return OkStatus();
}

Status CheckNumerics(KernelContext& context) {
  GN_REQUIRE(IsFloating(context.input(0).dtype()), "cannot check ", context.input(0).dtype());
  const bool is_double = context.input(0).dtype() == DType::kDouble;
  GN_ASSIGN_OR_RETURN(const Tensor x,
                      context.InputAs(0, is_double ? DType::kDouble : DType::kFloat));
  int has_infinity = 0, has_nan = 0;
  const auto scan = [&]<typename T>(absl::Span<const T> values) {
    for (const T value : values) {
      has_infinity |= std::abs(value) == std::numeric_limits<T>::infinity();
      has_nan |= std::isnan(value);
    }
  };
  is_double ? scan(x.values<double>()) : scan(x.values<float>());
  GN_REQUIRE(!has_infinity && !has_nan, context.attr("message").string(), ": the tensor has ",
             has_infinity ? (has_nan ? "Inf and NaN" : "Inf") : "NaN", " values");
  context.output(0) = context.TakeInput(0);
  return OkStatus();
}

}  // namespace

void RegisterElementwiseKernels(KernelRegistry& kernels) {
  for (const ScalarOp& scalar : ScalarOps()) {
    for (const absl::string_view op : {scalar.op, scalar.alias}) {
      if (!op.empty()) kernels.Add(std::string(op), MakeScalarOp);
    }
  }
  kernels.Add("Select", MakeSelect);
  for (const char* op : {"BiasAdd", "BiasAddV1"}) kernels.Add(op, MakeBiasAdd);
  for (const char* op : {"AddN", "AccumulateNV2"}) kernels.Add(op, AddN);
  kernels.Add("Cast", Cast);
  for (const char* op : {"CheckNumerics", "CheckNumericsV2"}) kernels.Add(op, CheckNumerics);
}

}  // namespace grapnel

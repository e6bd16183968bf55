// Layer normalization, and chains of elementwise ops that run tile by tile, alone or into a sum.
#include "ops/math/fused_math.h"

#include <algorithm>

#include "kernels/compute/dense/partition.h"
#include "kernels/compute/dense/tasks.h"
#include "kernels/compute/simd/float_loops.h"
#include "kernels/cpu/math/broadcast.h"
#include "kernels/cpu/math/chain_runner.h"

namespace grapnel {
namespace {

class LayerNormKernel : public Kernel {
 public:
  static KernelOr Make(const KernelSetup& setup) {
    return std::unique_ptr<Kernel>(new LayerNormKernel(setup.node.attrs["epsilon"].real()));
  }

  Status Compute(KernelContext& context) const override {
    const Tensor &x = context.input(0), &scale = context.input(1), &offset = context.input(2);
    GN_REQUIRE(x.rank() > 0 && scale.size() == x.dim(-1) && offset.size() == x.dim(-1),
               "cannot normalize ", DimSpan(x.shape()), " with a scale of ", DimSpan(scale.shape()),
               " and an offset of ", DimSpan(offset.shape()));
    GN_RETURN_IF_ERROR(context.AllocateOutputInPlace(0, x.shape()));
    if (x.size() == 0) return OkStatus();
    float* y = context.output(0).mutable_data<float>();
    const int64_t width = x.dim(-1);
    context.pool().ParallelFor(x.size() / width, 80.0 + width, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        normalize_(x.data<float>() + row * width, scale.data<float>(), offset.data<float>(),
                   epsilon_, y + row * width, width);
      }
    });
    return OkStatus();
  }

 private:
  explicit LayerNormKernel(float epsilon) : epsilon_(epsilon) {}

  float epsilon_;
  decltype(FloatRowLoops::layer_norm) normalize_ = FloatRows().layer_norm;
};

static_assert(ElementProgram::kMaxInputs < kMaxOperands);
using InputList = absl::InlinedVector<const Tensor*, ElementProgram::kMaxInputs>;

InputList InputsOf(const KernelContext& context) {
  InputList inputs;
  for (int i = 0; i < context.num_inputs(); ++i) inputs.push_back(&context.input(i));
  return inputs;
}

class ElementwiseKernel : public Kernel {
 public:
  static KernelOr Make(const KernelSetup& setup) {
    GN_ASSIGN_OR_RETURN(const ElementProgram program, ElementProgram::Parse(setup.node.attrs));
    GN_ASSIGN_OR_RETURN(ChainRunner chain, ChainRunner::Of(program, setup.input_types.size()));
    return std::make_unique<ElementwiseKernel>(std::move(chain));
  }

  explicit ElementwiseKernel(ChainRunner chain) : chain_(std::move(chain)) {}

  Status Compute(KernelContext& context) const override {
    const InputList inputs = InputsOf(context);
    GN_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapeOf(inputs));
    GN_RETURN_IF_ERROR(context.AllocateOutputInPlace(0, shape, context.num_inputs()));
    float* output = context.output(0).mutable_data<float>();
    WalkBroadcast(inputs, shape, context.pool(), chain_.cost(),
                  [&](const Operand* operands, int64_t first, int64_t count) {
                    chain_.Run(operands, count, output + first);
                  });
    return OkStatus();
  }

 private:
  const ChainRunner chain_;
};

// The parts of its work depend on the sizes alone, so any number of threads rounds alike.
class SumKernel : public Kernel {
 public:
  // For columns, the chain gets their sums as one more input, and a step that adds to them.
  static KernelOr Make(const KernelSetup& setup) {
    GN_ASSIGN_OR_RETURN(ElementProgram program, ElementProgram::Parse(setup.node.attrs));
    int64_t inputs = std::ssize(setup.input_types);
    if (!setup.node.attrs["sums_rows"].boolean()) {
      for (ElementProgram::Step& step : program.steps) {
        for (int64_t& value : step.operands) value += value >= inputs;
      }
      program.steps.push_back({ScalarFunction::kAdd, {inputs + std::ssize(program.steps), inputs}});
      ++inputs;
    }
    GN_ASSIGN_OR_RETURN(ChainRunner chain, ChainRunner::Of(program, inputs));
    return std::make_unique<SumKernel>(std::move(chain));
  }

  explicit SumKernel(ChainRunner chain) : chain_(std::move(chain)) {}

  Status Compute(KernelContext& context) const override {
    const InputList inputs = InputsOf(context);
    GN_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapeOf(inputs));
    GN_REQUIRE(NumElements(shape) >= 0, "cannot sum ", DimSpan(shape));
    GN_ASSIGN_OR_RETURN(const auto sum, FusedSumGeometry::Parse(context.node().attrs, shape));
    GN_RETURN_IF_ERROR(context.AllocateOutput(0, sum.output));
    float* output = context.output(0).mutable_data<float>();
    const int64_t size = context.output(0).size();
    if (NumElements(shape) == 0) {
      std::fill_n(output, size, 0.0F);
    } else if (sum.sums_rows) {
      GN_RETURN_IF_ERROR(SumRows(context, inputs, shape, sum.columns));
    } else {
      GN_RETURN_IF_ERROR(SumColumns(context, inputs, shape, sum.columns));
    }
    if (context.attr("averages").boolean()) {
      const auto count = static_cast<float>(sum.sums_rows ? sum.columns : sum.rows);
      MapFloats(divide_, output, count, output, size);
    }
    return OkStatus();
  }

 private:
  static constexpr int64_t kPiece = 1024;

  Status SumRows(KernelContext& context, OperandTensors inputs, DimSpan shape,
                 int64_t columns) const {
    float* output = context.output(0).mutable_data<float>();
    const auto sum_rows = [&](int64_t begin, int64_t end) {
      alignas(kBufferAlignment) float terms[kPiece];
      int64_t row = begin, done = 0;  // The columns of that row.
      double total = 0;
      // However the runs fall, each row is summed in the same pieces.
      const auto add_run = [&](const Operand* given, int64_t, int64_t count) {
        Operand operands[kMaxOperands];
        for (int64_t offset = 0, length = 0; offset < count; offset += length) {
          const int64_t filled = done % kPiece;
          length = std::min({count - offset, kPiece - filled, columns - done});
          for (size_t i = 0; i < inputs.size(); ++i) operands[i] = Advanced(given[i], offset);
          chain_.Run(operands, length, terms + filled);
          done += length;
          if (done == columns || done % kPiece == 0) total += sum_(terms, filled + length);
          if (done < columns) continue;
          output[row++] = static_cast<float>(std::exchange(total, 0));
          done = 0;
        }
      };
      WalkBroadcastPart(inputs, shape, begin * columns, end * columns, add_run);
    };
    return RunRanges(context.pool(), *context.step().cancellation, context.output(0).size(),
                     30 + chain_.cost() * columns, sum_rows);
  }

  // Each part adds a few rows in float32, and the parts' sums are added in double precision.
  Status SumColumns(KernelContext& context, OperandTensors inputs, DimSpan shape,
                    int64_t columns) const {
    constexpr int64_t kRowsPerPart = 32;
    // Short rows are joined.
    const int64_t size = NumElements(shape),
                  width = std::min(size, std::max<int64_t>(1, kPiece / columns) * columns);
    const int64_t parts = CeilDiv(size, kRowsPerPart * width);
    GN_ASSIGN_OR_RETURN(Tensor partial, context.Scratch(DType::kFloat, {parts, width}));
    const auto sum_part = [&](int64_t part) {
      float* sums = partial.mutable_data<float>() + part * width;
      std::fill_n(sums, width, 0.0F);
      int64_t column = 0;
      const auto add_run = [&](const Operand* given, int64_t, int64_t count) {
        Operand operands[kMaxOperands];
        for (int64_t offset = 0, length = 0; offset < count; offset += length) {
          length = std::min(count - offset, width - column);
          for (size_t i = 0; i < inputs.size(); ++i) operands[i] = Advanced(given[i], offset);
          operands[inputs.size()] = {sums + column, 1};
          chain_.Run(operands, length, sums + column);
          column = column + length == width ? 0 : column + length;
        }
      };
      const IndexRange range = PartOf(size, parts, part, width);
      WalkBroadcastPart(inputs, shape, range.begin, range.end, add_run);
    };
    GN_RETURN_IF_ERROR(RunRanges(context.pool(), *context.step().cancellation, parts,
                                 chain_.cost() * size / parts, [&](int64_t begin, int64_t end) {
                                   for (int64_t part = begin; part < end; ++part) sum_part(part);
                                 }));
    GN_ASSIGN_OR_RETURN(Tensor wide, context.Scratch(DType::kDouble, {columns}));
    double* totals = wide.mutable_data<double>();
    std::fill_n(totals, columns, 0.0);
    for (int64_t first = 0; first < partial.size(); first += columns) {
      const float* sums = partial.data<float>() + first;
      for (int64_t i = 0; i < columns; ++i) totals[i] += sums[i];
    }
    std::copy_n(totals, columns, context.output(0).mutable_data<float>());
    return OkStatus();
  }

  const ChainRunner chain_;
  const FlatLoop divide_ = FindFloatLoop(ScalarFunction::kDiv);
  const decltype(FloatRowLoops::sum) sum_ = FloatRows().sum;
};

}  // namespace

void RegisterFusedMathKernels(KernelRegistry& kernels) {
  kernels.Add("_LayerNorm", LayerNormKernel::Make);
  kernels.Add("_FusedElementwise", ElementwiseKernel::Make);
  kernels.Add("_FusedSum", SumKernel::Make);
}

}  // namespace grapnel

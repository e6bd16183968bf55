// Defines `kChainLoop`, from the functions of float_loops.inc.
#include "kernels/compute/simd/chain_loop.h"

// Arrays of vectors stay in registers only where the loops over them are unrolled.
#define GN_UNROLL _Pragma("GCC unroll 8")

namespace grapnel {
namespace {

// Enough work to hide the choice of a function, and little enough that the processor fetches all
// the inputs at once.
constexpr int kBlockVectors = 8;
constexpr int kBlock = kBlockVectors * kLanes;

template <auto Function>
[[gnu::always_inline]] inline bool ApplyToBlock(Floats (&x)[kBlockVectors], const float* y) {
  GN_UNROLL for (int v = 0; v < kBlockVectors; ++v) {
    if constexpr (requires { Function(x[v]); }) {
      x[v] = Function(x[v]);
    } else {
      x[v] = Function(x[v], Load(y + v * kLanes));
    }
  }
  return true;
}

// Only functions that are short, and that have no product and sum for the compiler to contract.
[[gnu::always_inline]] inline bool TryInRegisters(ScalarFunction function,
                                                  Floats (&x)[kBlockVectors], const float* y) {
  using enum ScalarFunction;
  // clang-format off
  switch (function) {
    case kAdd: return ApplyToBlock<Plus>(x, y);
    case kDiv: return ApplyToBlock<Divide>(x, y);
    case kMul: return ApplyToBlock<Times>(x, y);
    case kNeg: return ApplyToBlock<Neg>(x, y);
    case kRelu: return ApplyToBlock<Relu>(x, y);
    case kRelu6: return ApplyToBlock<Relu6>(x, y);
    case kRelu6Grad: return ApplyToBlock<Relu6Grad>(x, y);
    case kReluGrad: return ApplyToBlock<ReluGrad>(x, y);
    case kSqrt: return ApplyToBlock<Sqrt>(x, y);
    case kSquare: return ApplyToBlock<Square>(x, y);
    case kSquaredDifference: return ApplyToBlock<SquaredDifference>(x, y);
    case kSub: return ApplyToBlock<Minus>(x, y);
    default: return false;
  }
  // clang-format on
}

bool Inlines(ScalarFunction function) {
  Floats x[kBlockVectors] = {};
  const float y[kBlock] = {};
  return TryInRegisters(function, x, y);
}

[[gnu::flatten]] int64_t RunChain(const Chain& chain, const Operand* inputs, float* output,
                                  int64_t count) {
  const int64_t size = count / kBlock * kBlock;
  if (size == 0) return 0;
  const int num_inputs = chain.num_inputs, num_values = num_inputs + chain.num_steps;
  const ChainStep* const steps = chain.steps;
  // A value's block is at starts[value] + (offset & masks[value]). Those that are not whole inputs
  // have a place here.
  alignas(64) float blocks[Chain::kMaxValues][kBlock];
  const float* starts[Chain::kMaxValues];
  int64_t masks[Chain::kMaxValues];
  const auto store = [](float* to, const Floats(&x)[kBlockVectors]) {
    GN_UNROLL for (int v = 0; v < kBlockVectors; ++v) Store(to + v * kLanes, x[v]);
  };
  const auto load = [](const float* from, Floats(&x)[kBlockVectors]) {
    GN_UNROLL for (int v = 0; v < kBlockVectors; ++v) x[v] = Load(from + v * kLanes);
  };
  for (int i = 0; i < num_values; ++i) {
    masks[i] = i < num_inputs ? -inputs[i].step : 0;
    starts[i] = masks[i] ? static_cast<const float*>(inputs[i].data) : blocks[i];
    if (i >= num_inputs || masks[i]) continue;
    const Floats repeated = Splat(*static_cast<const float*>(inputs[i].data));
    GN_UNROLL for (int v = 0; v < kBlockVectors; ++v) Store(blocks[i] + v * kLanes, repeated);
  }
  for (int64_t offset = 0; offset < size; offset += kBlock) {
    const auto block_of = [&](int value) { return starts[value] + (offset & masks[value]); };
    Floats x[kBlockVectors] = {};
    for (int value = num_inputs, held = -1; value < num_values; held = value++) {
      const ChainStep& step = steps[value - num_inputs];
      if (step.first != held) load(block_of(step.first), x);
      if (!TryInRegisters(step.function, x, block_of(step.second))) {
        store(blocks[value], x);
        const int64_t varies = step.second < num_inputs ? inputs[step.second].step : 1;
        const Operand operands[] = {{blocks[value], 1}, {block_of(step.second), varies}};
        step.loop(operands, blocks[value], kBlock);
        load(blocks[value], x);
      } else if (step.is_stored) {
        store(blocks[value], x);
      }
    }
    store(output + offset, x);
  }
  return size;
}

constexpr ChainLoop kChainLoop = {Inlines, RunChain};

}  // namespace
}  // namespace grapnel

// A chain of float32 functions, whose intermediate results stay in registers.
#pragma once

#include "kernels/compute/simd/flat_loop.h"
#include "ops/math/scalar_function.h"

namespace grapnel {

// Values are numbered: first the inputs, then each step's result.
struct ChainStep {
  ScalarFunction function;
  FlatLoop loop;
  int first, second;      // Equal for a function of one operand.
  bool is_stored = true;  // Unless it is only the next step's first operand, or the output.
};

struct Chain {
  static constexpr int kMaxValues = 26;

  int num_inputs, num_steps;
  const ChainStep* steps;
};

struct ChainLoop {
  // Whether the function works on the registers. Any other is called through its loop.
  bool (*inlines)(ScalarFunction function);
  // Computes the whole blocks among `count` elements, and gives how many elements that is. The
  // results are those of the steps' own loops, to the bit. `output` may be an input.
  int64_t (*run)(const Chain& chain, const Operand* inputs, float* output, int64_t count);
};

extern const ChainLoop kBaselineChainLoop;
extern const ChainLoop kAvx2ChainLoop;
extern const ChainLoop kAvx512ChainLoop;

}  // namespace grapnel

// Runs an ElementProgram on flat float32 operands.
#pragma once

#include <vector>

#include "base/status.h"
#include "kernels/compute/simd/chain_loop.h"
#include "ops/math/fused_math.h"

namespace grapnel {

// The part of a float32 operand from an element on.
inline Operand Advanced(const Operand& operand, int64_t offset) {
  return {static_cast<const float*>(operand.data) + offset * operand.step, operand.step};
}

class ChainRunner {
 public:
  // The program may have one input and one step more than an op's.
  static StatusOr<ChainRunner> Of(const ElementProgram& program, int num_inputs);

  // In rough cycles for an element.
  double cost() const { return cost_; }
  // Only the last step writes the output, which may therefore be an input.
  void Run(const Operand* inputs, int64_t count, float* output) const;

 private:
  void RunTile(const Operand* inputs, int64_t offset, int64_t count, float* output) const;

  int num_inputs_ = 0;
  std::vector<ChainStep> steps_;
  const ChainLoop* in_registers_ = nullptr;  // Null where too few steps would gain.
  double cost_ = 0;
};

}  // namespace grapnel

#include "kernels/cpu/math/chain_runner.h"

#include <algorithm>

#include "base/buffer.h"
#include "kernels/compute/simd/isa.h"
#include "kernels/cpu/math/element_loops.h"
#include "ops/math/scalar_op.h"

namespace grapnel {
namespace {

static_assert(ElementProgram::kMaxInputs + ElementProgram::kMaxSteps + 2 <= Chain::kMaxValues);
// All steps' results fit the first-level cache together.
constexpr int64_t kTile = 384;
// A function that is not inlined runs slower on a block than on a tile.
constexpr int kInlinedStepsPerCall = 3;

}  // namespace

StatusOr<ChainRunner> ChainRunner::Of(const ElementProgram& program, int num_inputs) {
  const ChainLoop& loop = ForActiveIsa(kBaselineChainLoop, kAvx2ChainLoop, kAvx512ChainLoop);
  ChainRunner runner;
  runner.num_inputs_ = num_inputs;
  int inlined = 0, calls = 0;
  for (const ElementProgram::Step& given : program.steps) {
    GN_ASSIGN_OR_RETURN(const ElementLoop own, FindElementLoop(given.function, DType::kFloat));
    const int previous = num_inputs + static_cast<int>(runner.steps_.size()) - 1;
    ChainStep step = {given.function, own.run, static_cast<int>(given.operands.front()),
                      static_cast<int>(given.operands.back()), /*is_stored=*/false};
    if (step.second == previous && ScalarOpOf(step.function).Has(ScalarOp::kCommutes)) {
      std::swap(step.first, step.second);
    }
    const auto store = [&](int value) {
      if (value >= num_inputs) runner.steps_[value - num_inputs].is_stored = true;
    };
    if (step.first != previous) store(step.first);
    if (given.operands.size() > 1) store(step.second);
    runner.steps_.push_back(step);
    runner.cost_ += own.cost;
    ++(loop.inlines(step.function) ? inlined : calls);
  }
  if (inlined >= kInlinedStepsPerCall * calls) runner.in_registers_ = &loop;
  return runner;
}

void ChainRunner::Run(const Operand* inputs, int64_t count, float* output) const {
  const Chain chain = {num_inputs_, static_cast<int>(steps_.size()), steps_.data()};
  int64_t done = in_registers_ ? in_registers_->run(chain, inputs, output, count) : 0;
  for (; done < count; done += kTile) {
    RunTile(inputs, done, std::min(kTile, count - done), output + done);
  }
}

void ChainRunner::RunTile(const Operand* inputs, int64_t offset, int64_t count,
                          float* output) const {
  alignas(kBufferAlignment) float results[ElementProgram::kMaxSteps + 1][kTile];
  Operand values[Chain::kMaxValues];
  Operand* next = values;
  for (int i = 0; i < num_inputs_; ++i) *next++ = Advanced(inputs[i], offset);
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Operand operands[] = {values[steps_[i].first], values[steps_[i].second]};
    const int64_t varies = operands[0].step | operands[1].step;
    float* result = i + 1 == steps_.size() ? output : results[i];
    steps_[i].loop(operands, result, varies ? count : 1);
    *next++ = {result, varies};
  }
}

}  // namespace grapnel

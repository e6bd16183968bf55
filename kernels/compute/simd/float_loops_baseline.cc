#define GN_FLOAT_LANES 4
#include "kernels/compute/simd/float_loops.inc"
// It uses the functions above.
#include "kernels/compute/simd/chain_loop.inc"

namespace grapnel {

constinit const FloatLoopTable kBaselineFloatLoops = kLoops;
constinit const ChainLoop kBaselineChainLoop = kChainLoop;

}  // namespace grapnel

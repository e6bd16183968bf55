#define GN_FLOAT_LANES 16
#include "kernels/compute/simd/float_loops.inc"
// It uses the functions above.
#include "kernels/compute/simd/chain_loop.inc"

namespace grapnel {

constinit const FloatLoopTable kAvx512FloatLoops = kLoops;
constinit const ChainLoop kAvx512ChainLoop = kChainLoop;

}  // namespace grapnel

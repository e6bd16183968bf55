#define GN_FLOAT_LANES 8
#include "kernels/compute/simd/float_loops.inc"
// It uses the functions above.
#include "kernels/compute/simd/chain_loop.inc"

namespace grapnel {

constinit const FloatLoopTable kAvx2FloatLoops = kLoops;
constinit const ChainLoop kAvx2ChainLoop = kChainLoop;

}  // namespace grapnel

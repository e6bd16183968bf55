#include "ops/standard_ops.h"

namespace grapnel {

// Each family is in its folder's family.cc, and in no header, so that a new one rebuilds no other.
void RegisterArrayFamily(OpRegistry& ops);
void RegisterImageFamily(OpRegistry& ops);
void RegisterIoFamily(OpRegistry& ops);
void RegisterLinalgFamily(OpRegistry& ops);
void RegisterMathFamily(OpRegistry& ops);
void RegisterNnFamily(OpRegistry& ops);
void RegisterQuantizedFamily(OpRegistry& ops);
void RegisterRandomFamily(OpRegistry& ops);
void RegisterSignalFamily(OpRegistry& ops);
void RegisterSparseFamily(OpRegistry& ops);
void RegisterStateFamily(OpRegistry& ops);
void RegisterTextFamily(OpRegistry& ops);
void RegisterRowFlows(OpRegistry& ops);

const OpRegistry& StandardOps() {
  static const OpRegistry* const kOps = [] {
    auto* ops = new OpRegistry;
    RegisterArrayFamily(*ops);
    RegisterImageFamily(*ops);
    RegisterIoFamily(*ops);
    RegisterLinalgFamily(*ops);
    RegisterMathFamily(*ops);
    RegisterNnFamily(*ops);
    RegisterQuantizedFamily(*ops);
    RegisterRandomFamily(*ops);
    RegisterSignalFamily(*ops);
    RegisterSparseFamily(*ops);
    RegisterStateFamily(*ops);
    RegisterTextFamily(*ops);
    RegisterRowFlows(*ops);
    return ops;
  }();
  return *kOps;
}

}  // namespace grapnel

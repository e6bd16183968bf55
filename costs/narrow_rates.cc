#include "costs/narrow_rates.h"

#include <algorithm>

#include "ops/nn/narrow_dense.h"
#include "proto/device.pb.h"

namespace grapnel {

DType NarrowTypeOf(const Workload& workload, const Workload::Op& op) {
  const bool is_narrow = op.node->As<NarrowContraction>() && op.inputs.size() > 1;
  return is_narrow ? workload.port(op.inputs[1]).dtype : DType::kInvalid;
}

bool HasGuessedRate(const Workload& workload, const Workload::Op& op,
                    const proto::DeviceProfile& profile) {
  const DType dtype = NarrowTypeOf(workload, op);
  return dtype != DType::kInvalid &&
         std::ranges::none_of(profile.arithmetic(),
                              [&](const auto& rates) { return rates.math() == NameOf(dtype); });
}

}  // namespace grapnel

#include "costs/kernel_variants.h"

#include <algorithm>

#include "costs/narrow_rates.h"
#include "graph/interfaces/contraction.h"
#include "ops/math/fused_graph.h"
#include "ops/math/matmul_geometry.h"

namespace grapnel {
namespace {

const Workload::Op& OwnerOfWeights(const Workload& workload, const Workload::Op& op) {
  return workload.ops[workload.buffer(op.inputs[1]).node];
}

absl::string_view VariantOfMatMul(const Workload& workload, const Workload::Op& op) {
  if (op.weight_bits < 32) return op.weight_bits == 16 ? "16-bit weights" : "28-bit weights";
  const bool a = IsTransposed(op.node->attrs, 0), b = IsTransposed(op.node->attrs, 1);
  if (op.work.batch > 1) return a ? "batch, transposed a" : b ? "batch, transposed b" : "batch";
  if (a) return "transposed a";
  const Workload::Op& owner = OwnerOfWeights(workload, op);
  if (op.loop != Workload::kNoLoop && owner.storage == Workload::Storage::kVariable)
    return "loop's weights";
  return b ? "transposed b" : "";
}

absl::string_view VariantOfFusion(const Workload& workload, const Workload::Op& op) {
  const StatusOr<FusedGraph> body = FusedGraph::Parse(op.node->attrs["body"].string());
  if (!body.ok()) return "";
  if (std::ranges::any_of(body->values(), &FusedGraph::Value::reduces_columns))
    return "reduces columns";
  return !body->is_elementwise() ? "reduces rows" : IsFlat(workload, op) ? "" : "broadcasts";
}

// A layer's threads leave its result in their own caches, in other parts than a reader takes.
bool ReadsLayer(const Workload& workload, const Workload::Op& op) {
  return std::ranges::any_of(op.inputs, [&](Value input) {
    const WorkKind kind = workload.ops[workload.buffer(input).node].work.kind;
    return kind == WorkKind::kMatMul || kind == WorkKind::kConvolution ||
           kind == WorkKind::kDepthwise;
  });
}

}  // namespace

absl::string_view VariantOf(const Workload& workload, const Workload::Op& op) {
  if (op.work.kind == WorkKind::kNone || op.inputs.empty() || op.outputs.empty()) return "";
  if (const DType narrow = NarrowTypeOf(workload, op); narrow != DType::kInvalid)
    return NameOf(narrow);
  if (const auto* contraction = op.node->As<Contraction>(); contraction && op.inputs.size() > 1) {
    if (op.work.kind == WorkKind::kMatMul) return VariantOfMatMul(workload, op);
    const bool is_packed = OwnerOfWeights(workload, op).storage == Workload::Storage::kConstant;
    return op.work.kind != WorkKind::kConvolution || is_packed ? "" : "variable filter";
  }
  if (op.node->Is(kFusion)) return VariantOfFusion(workload, op);
  const bool keeps_rows = workload.port(op.inputs[0]).dim(-1) == op.outputs[0].dim(-1);
  if (op.work.kind == WorkKind::kReduction) return keeps_rows ? "reduces columns" : "reduces rows";
  if (op.work.kind == WorkKind::kTranspose) return keeps_rows ? "moves rows" : "";
  if (!op.node->Has(kElementwise)) return "";
  if (ReadsLayer(workload, op))
    return IsFlat(workload, op) ? "after a layer" : "broadcasts after a layer";
  return IsFlat(workload, op) ? "" : "broadcasts";
}

bool IsFlat(const Workload& workload, const Workload::Op& op) {
  const bool is_chain = op.node->Is(kFusion) && op.node->attrs["row_rank"].integer() == 0;
  return (op.node->Has(kElementwise) || is_chain) && !op.outputs.empty() &&
         std::ranges::all_of(op.inputs, [&](Value input) {
           const double elements = workload.port(input).elements();
           return elements == 1 || elements == op.outputs[0].elements();
         });
}

}  // namespace grapnel

#include "formats/signature_def.h"

#include <algorithm>

#include "formats/tensor_proto.h"
#include "proto/model.pb.h"

namespace grapnel {
namespace {

Status AddTensors(const std::string& key, const proto::TensorInfo& info,
                  std::vector<SignatureTensor>& out) {
  const auto dtype = static_cast<DType>(info.dtype());
  if (info.has_coo_sparse()) {
    const auto& sparse = info.coo_sparse();
    out.push_back({key + "/indices", sparse.indices_tensor_name(), DType::kInt64});
    out.push_back({key + "/values", sparse.values_tensor_name(), dtype});
    out.push_back({key + "/dense_shape", sparse.dense_shape_tensor_name(), DType::kInt64});
  } else if (info.has_composite_tensor()) {
    int index = 0;
    for (const proto::TensorInfo& component : info.composite_tensor().components()) {
      GN_RETURN_IF_ERROR(AddTensors(Str(key, "/", index++), component, out));
    }
  } else {
    GN_ASSIGN_OR_RETURN(const PartialShape shape, ImportShape(info.tensor_shape()));
    out.push_back({key, info.name(), dtype, info.has_tensor_shape() ? shape : PartialShape()});
  }
  return OkStatus();
}

template <typename Entries>
Status ReadTensors(const Entries& entries, std::vector<SignatureTensor>& out) {
  for (const auto& entry : entries) GN_RETURN_IF_ERROR(AddTensors(entry.key(), entry.value(), out));
  std::ranges::stable_sort(out, {}, &SignatureTensor::key);
  return OkStatus();
}

}  // namespace

StatusOr<Signature> ImportSignature(const proto::SignatureDef& definition) {
  Signature signature;
  GN_RETURN_IF_ERROR(ReadTensors(definition.inputs(), signature.inputs));
  GN_RETURN_IF_ERROR(ReadTensors(definition.outputs(), signature.outputs));
  return signature;
}

}  // namespace grapnel

#include "server/models/keyed_tensors.h"

#include "formats/tensor_proto.h"
#include "server/models/request_size.h"

namespace grapnel {
namespace {

// A complex element is two entries.
template <typename Scalar, typename List>
Status Append(const Tensor& tensor, List* list) {
  const Scalar* begin = tensor.data<Scalar>();
  list->Add(begin, begin + tensor.byte_size() / sizeof(Scalar));
  return OkStatus();
}

Status AppendElements(const Tensor& tensor, proto::TensorProto& out) {
  switch (StorageType(tensor.dtype())) {
    case DType::kFloat:
      return Append<float>(tensor, out.mutable_float_val());
    case DType::kDouble:
      return Append<double>(tensor, out.mutable_double_val());
    case DType::kComplex64:
      return Append<float>(tensor, out.mutable_scomplex_val());
    case DType::kComplex128:
      return Append<double>(tensor, out.mutable_dcomplex_val());
    case DType::kHalf:
    case DType::kBfloat16:
      return Append<uint16_t>(tensor, out.mutable_half_val());
    case DType::kInt8:
      return Append<int8_t>(tensor, out.mutable_int_val());
    case DType::kUint8:
      return Append<uint8_t>(tensor, out.mutable_int_val());
    case DType::kInt16:
      return Append<int16_t>(tensor, out.mutable_int_val());
    case DType::kUint16:
      return Append<uint16_t>(tensor, out.mutable_int_val());
    case DType::kInt32:
      return Append<int32_t>(tensor, out.mutable_int_val());
    case DType::kUint32:
      return Append<uint32_t>(tensor, out.mutable_uint32_val());
    case DType::kInt64:
      return Append<int64_t>(tensor, out.mutable_int64_val());
    case DType::kUint64:
      return Append<uint64_t>(tensor, out.mutable_uint64_val());
    case DType::kBool:
      return Append<bool>(tensor, out.mutable_bool_val());
    case DType::kString:
      for (const std::string& text : tensor.values<std::string>()) out.add_string_val(text);
      return OkStatus();
    default:
      return Unimplemented("a tensor of ", tensor.dtype(), " cannot be sent");
  }
}

// The least that it takes in a message.
int64_t SentBytes(const Tensor& tensor) {
  int64_t bytes = IsFloating(tensor.dtype()) ? tensor.byte_size() / 2 : tensor.size();
  if (tensor.dtype() != DType::kString) return bytes;
  for (const std::string& text : tensor.values<std::string>()) bytes += std::ssize(text);
  return bytes;
}

}  // namespace

StatusOr<KeyedTensors> TakeInputs(proto::PredictRequest& request, const ServerLimits& limits) {
  int64_t bytes = 0;
  for (const proto::KeyedTensor& input : request.inputs())
    bytes = AddDims(bytes, ImportedSize(input.value()));
  if (bytes > limits.max_message_bytes) {
    return ResourceExhausted("the request's tensors take ", bytes,
                             " bytes, over the server's limit of ", limits.max_message_bytes,
                             " (`max_message_bytes`)");
  }
  KeyedTensors inputs;
  for (proto::KeyedTensor& input : *request.mutable_inputs()) {
    StatusOr<Tensor> value = ImportTensor(std::move(*input.mutable_value()));
    if (!value.ok()) {
      return (absl::IsResourceExhausted(value.status()) ? ResourceExhausted : InvalidArgument)(
          "input '", input.key(), "': ", value.status().message());
    }
    inputs[input.key()] = *std::move(value);  // As in any map, the last of a key counts.
  }
  return inputs;
}

Status AddOutputs(const KeyedTensors& outputs, const ServerLimits& limits,
                  proto::PredictResponse& response) {
  int64_t bytes = 0;
  for (const auto& [key, value] : outputs) bytes += SentBytes(value);
  GN_RETURN_IF_ERROR(CheckMessageSize(bytes, limits));
  for (const auto& [key, value] : outputs) {
    proto::KeyedTensor& output = *response.add_outputs();
    output.set_key(key);
    proto::TensorProto& tensor = *output.mutable_value();
    tensor.set_dtype(static_cast<proto::DataType>(value.dtype()));
    ExportShape(PartialShape(value.shape()), *tensor.mutable_tensor_shape());
    GN_RETURN_IF_ERROR(WithContext(AppendElements(value, tensor), "output '", key, "'"));
  }
  return OkStatus();
}

}  // namespace grapnel

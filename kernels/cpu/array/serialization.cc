// Kernels that turn whole tensors into bytes, and back.
#include "kernels/cpu/array/serialization.h"

#include <farmhash.h>

#include <cstring>

#include "formats/messages.h"
#include "formats/raw_tensor.h"
#include "formats/tensor_proto.h"
#include "formats/wire.h"
#include "kernels/cpu/array/array_support.h"
#include "kernels/cpu/text/string_support.h"
#include "proto/graph.pb.h"

namespace grapnel {
namespace {

Status SerializeTensor(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateOutput(0, {}));
  GN_ASSIGN_OR_RETURN(*context.output(0).mutable_data<std::string>(),
                      TensorToBytes(context.input(0), StringLayout::kListed));
  return OkStatus();
}

Status ParseTensor(KernelContext& context) {
  GN_ASSIGN_OR_RETURN(const absl::string_view bytes, StringInput(context, 0));
  GN_ASSIGN_OR_RETURN(Tensor tensor, TensorFromBytes(bytes));
  GN_REQUIRE(tensor.dtype() == context.output_type(0), "the serialized tensor holds ",
             tensor.dtype(), ", not ", context.output_type(0));
  context.output(0) = std::move(tensor);
  return OkStatus();
}

// Several strings are hashed one by one, and then their hashes together.
uint64_t FingerprintOf(const Tensor& data, int64_t first, int64_t count) {
  if (IsPlain(data.dtype())) {
    const int64_t width = SizeOf(data.dtype());
    return util::Fingerprint64(data.data() + first * width, count * width);
  }
  const std::string* text = data.data<std::string>() + first;
  if (count == 1) return util::Fingerprint64(text->data(), text->size());
  std::vector<uint64_t> hashes(count);
  for (int64_t i = 0; i < count; ++i) hashes[i] = FingerprintOf(data, first + i, 1);
  return util::Fingerprint64(reinterpret_cast<const char*>(hashes.data()),
                             hashes.size() * sizeof(uint64_t));
}

Status Fingerprint(KernelContext& context) {
  const Tensor& data = context.input(0);
  GN_ASSIGN_OR_RETURN(const absl::string_view method, StringInput(context, 1));
  GN_REQUIRE(method == "farmhash64", "the method is '", method, "', not 'farmhash64'");
  GN_REQUIRE(!IsObject(data.dtype()), "cannot fingerprint a ", data.dtype());
  GN_RETURN_IF_ERROR(AllocateEveryOutput(context));
  for (int64_t i = 0, length = RowLength(data); i < data.dim(0); ++i) {
    const uint64_t hash = FingerprintOf(data, i * length, length);
    std::memcpy(context.output(0).mutable_data() + i * sizeof(hash), &hash, sizeof(hash));
  }
  return OkStatus();
}

}  // namespace

// Unlike ExportTensor it spells out repeated values.
StatusOr<std::string> TensorToBytes(const Tensor& tensor, StringLayout layout) {
  if (IsObject(tensor.dtype())) return Unimplemented("cannot serialize a ", tensor.dtype());
  proto::TensorProto message;
  message.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
  ExportShape(tensor.shape(), *message.mutable_tensor_shape());
  if (IsPlain(tensor.dtype())) {
    message.set_tensor_content(std::string(BytesOf(tensor)));
  } else if (layout == StringLayout::kListed) {
    for (const std::string& text : tensor.values<std::string>()) message.add_string_val(text);
  } else {
    std::string& content = *message.mutable_tensor_content();
    for (const std::string& text : tensor.values<std::string>())
      wire::AppendVarint(content, text.size());
    for (const std::string& text : tensor.values<std::string>()) content += text;
  }
  GN_REQUIRE(message.ByteSizeLong() <= kMaxMessageBytes, tensor.ToString(),
             " is too large to serialize");
  return message.SerializeAsString();
}

StatusOr<Tensor> TensorFromBytes(absl::string_view bytes) {
  proto::TensorProto message;
  GN_REQUIRE(bytes.size() <= kMaxMessageBytes &&
                 message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())),
             "the ", bytes.size(), " bytes are not a serialized tensor");
  return ImportTensor(std::move(message));
}

void RegisterSerializationKernels(KernelRegistry& kernels) {
  kernels.Add("SerializeTensor", SerializeTensor);
  kernels.Add("ParseTensor", ParseTensor);
  kernels.Add("Fingerprint", Fingerprint);
}

}  // namespace grapnel

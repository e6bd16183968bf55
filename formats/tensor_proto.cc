#include "formats/tensor_proto.h"

#include <algorithm>
#include <cstring>

#include "base/kernel_scope.h"
#include "formats/raw_tensor.h"
#include "formats/wire.h"
#include "proto/graph.pb.h"

namespace grapnel {
namespace {

using proto::TensorProto;

// Calls `visit.operator()<Scalar>(getter, mutable getter)` for the list that holds a plain type's
// values. `Scalar` is how one entry of that list lies in a tensor; a complex element takes two.
template <typename Visitor>
Status VisitList(DType dtype, Visitor&& visit) {
#define GN_VISIT(Scalar, field)                                                 \
  visit.template operator()<Scalar>([](auto& t) -> auto& { return t.field(); }, \
                                    &TensorProto::mutable_##field)
  switch (StorageType(dtype)) {
    case DType::kFloat:
      return GN_VISIT(float, float_val);
    case DType::kDouble:
      return GN_VISIT(double, double_val);
    case DType::kComplex64:
      return GN_VISIT(float, scomplex_val);
    case DType::kComplex128:
      return GN_VISIT(double, dcomplex_val);
    case DType::kHalf:
    case DType::kBfloat16:
      return GN_VISIT(uint16_t, half_val);
    case DType::kInt8:
      return GN_VISIT(int8_t, int_val);
    case DType::kUint8:
      return GN_VISIT(uint8_t, int_val);
    case DType::kInt16:
      return GN_VISIT(int16_t, int_val);
    case DType::kUint16:
      return GN_VISIT(uint16_t, int_val);
    case DType::kInt32:
      return GN_VISIT(int32_t, int_val);
    case DType::kUint32:
      return GN_VISIT(uint32_t, uint32_val);
    case DType::kInt64:
      return GN_VISIT(int64_t, int64_val);
    case DType::kUint64:
      return GN_VISIT(uint64_t, uint64_val);
    case DType::kBool:
      return GN_VISIT(bool, bool_val);
    default:
      return Unimplemented("a tensor of ", dtype, " cannot be stored");
  }
#undef GN_VISIT
}

// TensorFlow writes an empty tensor with one value, as it would any tensor of equal values.
Status CheckValueCount(int64_t count, const Tensor& tensor) {
  GN_REQUIRE(count <= std::max<int64_t>(tensor.size(), 1), "the tensor has ", count,
             " values, but its shape ", tensor.shape(), " takes ", tensor.size());
  return OkStatus();
}

// Copies element `given - 1` over all later ones, in spans that double.
void RepeatLastElement(Tensor& tensor, int64_t given) {
  const int64_t width = SizeOf(tensor.dtype());
  char* const run = tensor.mutable_data() + (given - 1) * width;
  const int64_t length = (tensor.size() - given + 1) * width;
  for (int64_t filled = width; filled < length; filled *= 2) {
    std::memcpy(run + filled, run, std::min(filled, length - filled));
  }
}

Status ReadList(const TensorProto& stored, Tensor& tensor) {
  return VisitList(tensor.dtype(), [&]<typename Scalar>(auto get, auto) -> Status {
    const auto& list = get(stored);
    const int parts = IsComplex(tensor.dtype()) ? 2 : 1;
    const int64_t given = list.size() / parts;
    GN_RETURN_IF_ERROR(CheckValueCount(given, tensor));
    if (tensor.size() == 0) return OkStatus();
    Scalar* out = tensor.mutable_data<Scalar>();
    std::fill_n(out, parts, Scalar());
    for (int i = 0; i < given * parts; ++i) out[i] = static_cast<Scalar>(list.Get(i));
    RepeatLastElement(tensor, std::max<int64_t>(given, 1));
    return OkStatus();
  });
}

Status ReadStringList(const TensorProto& stored, Tensor& tensor) {
  const int given = stored.string_val_size();
  GN_RETURN_IF_ERROR(CheckValueCount(given, tensor));
  if (given == 0 || tensor.size() == 0) return OkStatus();
  std::copy_n(stored.string_val().begin(), given, tensor.mutable_data<std::string>());
  return FillStrings(tensor, given, stored.string_val(given - 1));
}

// All the lengths come first, then all the bytes.
StatusOr<Tensor> UnpackStrings(absl::string_view content, const Shape& shape) {
  const auto mismatch = [&shape] {
    return InvalidArgument("the tensor's bytes do not hold strings of shape ", shape);
  };
  std::vector<uint64_t> lengths;
  for (int64_t left = NumElements(shape); left > 0; --left) {
    const auto length = wire::TakeVarint(content);
    if (!length) return mismatch();
    lengths.push_back(*length);
  }
  GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kString, shape));
  for (size_t i = 0; i < lengths.size(); ++i) {
    const auto text = wire::TakeBytes(content, lengths[i]);
    if (!text) return mismatch();
    tensor.mutable_data<std::string>()[i] = std::string(*text);
  }
  if (!content.empty()) return mismatch();
  GN_RETURN_IF_ERROR(CountStrings(tensor));
  return tensor;
}

StatusOr<Tensor> Import(const TensorProto& stored, std::string content) {
  GN_REQUIRE(stored.dtype() != proto::DT_INVALID, "the tensor has no dtype");
  if (!IsStorable(stored.dtype())) {
    return Unimplemented("cannot read a tensor of type number ", static_cast<int>(stored.dtype()));
  }
  const auto dtype = static_cast<DType>(stored.dtype());
  Shape shape;
  for (const auto& dim : stored.tensor_shape().dim()) shape.push_back(dim.size());
  GN_REQUIRE(shape.size() <= kMaxRank, "rank ", shape.size(), " is over the limit of ", kMaxRank);
  GN_ASSIGN_OR_RETURN(const int64_t bytes, CheckedByteSize(dtype, shape));

  if (content.empty()) {
    GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(dtype, shape));
    GN_RETURN_IF_ERROR(IsPlain(dtype) ? ReadList(stored, tensor) : ReadStringList(stored, tensor));
    return tensor;
  }
  if (dtype == DType::kString) return UnpackStrings(content, shape);
  GN_REQUIRE(content.size() == bytes, "the tensor has ", content.size(), " bytes, but ", dtype,
             " of shape ", shape, " takes ", bytes);
  GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes(dtype, shape, std::move(content)));
  NormalizeBools(tensor);
  return tensor;
}

// How many elements there are up to the first of the final run of equal ones.
int64_t CountBeforeRepeats(const Tensor& tensor) {
  const int64_t width = SizeOf(tensor.dtype());
  const auto equals_previous = [&](int64_t i) {
    if (tensor.dtype() == DType::kString) {
      return tensor.data<std::string>()[i] == tensor.data<std::string>()[i - 1];
    }
    return std::memcmp(tensor.data() + i * width, tensor.data() + (i - 1) * width, width) == 0;
  };
  int64_t count = tensor.size();
  while (count > 1 && equals_previous(count - 1)) --count;
  return count;
}

}  // namespace

StatusOr<PartialShape> ImportShape(const proto::TensorShapeProto& shape) {
  if (shape.unknown_rank()) return PartialShape();
  GN_REQUIRE(shape.dim_size() <= kMaxRank, "rank ", shape.dim_size(), " is over the limit of ",
             kMaxRank);
  Dims dims;
  for (const auto& dim : shape.dim()) dims.push_back(std::max(dim.size(), kUnknownDim));
  return PartialShape(dims);
}

void ExportShape(const PartialShape& shape, proto::TensorShapeProto& out) {
  out.Clear();
  out.set_unknown_rank(!shape.has_rank());
  for (const int64_t dim : shape.dims()) out.add_dim()->set_size(std::max(dim, kUnknownDim));
}

StatusOr<Tensor> ImportTensor(const TensorProto& tensor) {
  return Import(tensor, tensor.tensor_content());
}

StatusOr<Tensor> ImportTensor(TensorProto&& tensor) {
  // A tensor of a type that cannot be read stays whole, for the caller to keep.
  if (!IsStorable(tensor.dtype())) return Import(tensor, "");
  return Import(tensor, std::move(*tensor.mutable_tensor_content()));
}

Status ExportTensor(const Tensor& tensor, TensorProto& out) {
  GN_REQUIRE(tensor.valid(), "the tensor has no value");
  if (!IsStorable(static_cast<int>(tensor.dtype()))) {
    return Unimplemented("a tensor of ", tensor.dtype(), " cannot be stored");
  }
  out.Clear();
  out.set_dtype(static_cast<proto::DataType>(tensor.dtype()));
  ExportShape(tensor.shape(), *out.mutable_tensor_shape());
  const int64_t count = CountBeforeRepeats(tensor);
  if (tensor.dtype() == DType::kString) {
    for (int64_t i = 0; i < count; ++i) out.add_string_val(tensor.data<std::string>()[i]);
    return OkStatus();
  }
  // An entry of a list can take ten bytes, and is slower to read.
  constexpr int64_t kListEntryBytes = 10;
  constexpr int64_t kMaxListEntries = 1 << 24;
  if (count > 1 && (count > kMaxListEntries || 2 * count > tensor.size() ||
                    count * kListEntryBytes > tensor.byte_size())) {
    out.set_tensor_content(tensor.data(), tensor.byte_size());
    return OkStatus();
  }
  return VisitList(tensor.dtype(), [&]<typename Scalar>(auto, auto get_mutable) {
    const int64_t entries = count * (IsComplex(tensor.dtype()) ? 2 : 1);
    for (int64_t i = 0; i < entries; ++i) (out.*get_mutable)()->Add(tensor.data<Scalar>()[i]);
    return OkStatus();
  });
}

}  // namespace grapnel

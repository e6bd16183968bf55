#include "session/rest/tensor_json.h"

#include <cmath>
#include <utility>

#include "base/dispatch.h"
#include "base/numeric_types.h"
#include "session/rest/json_scalars.h"

namespace grapnel {
namespace {

template <typename T>
constexpr bool kIsHalfWidth = IsHalfWidth(kDTypeOf<T>);
template <typename T>
constexpr bool kIsInteger = IsInteger(kDTypeOf<T>);
template <typename T>
using WideInteger = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;

template <typename Body>
Status DispatchJsonTypes(DType dtype, Body&& body) {
  if (IsComplex(dtype) || IsObject(dtype) || SizeOf(dtype) == 0)
    return Unimplemented("JSON has no form for ", dtype, " tensors");
  return Dispatch<float, double, Half, Bfloat16, int8_t, int16_t, int32_t, int64_t, uint8_t,
                  uint16_t, uint32_t, uint64_t, bool, std::string>(dtype, body);
}

template <typename T>
bool ReadElement(const JsonValue& value, T& out) {
  if constexpr (kIsHalfWidth<T>) {
    float wide = 0;
    if (!FromJson(value, wide)) return false;
    out = T(wide);
    return std::isinf(static_cast<float>(out)) == std::isinf(wide);
  } else if constexpr (kIsInteger<T>) {
    WideInteger<T> wide = 0;
    if (!FromJson(value, wide)) return false;
    out = static_cast<T>(wide);
    return std::in_range<T>(wide);
  } else {
    return FromJson(value, out);
  }
}

template <typename T>
void AppendElement(std::string& out, const T& value, const TensorJsonOptions& options) {
  if constexpr (kIsHalfWidth<T>) {
    AppendJson(out, static_cast<float>(value));
  } else if constexpr (kIsInteger<T>) {
    AppendJson(out, WideInteger<T>{value});
  } else if constexpr (std::is_same_v<T, std::string>) {
    options.strings_as_base64 ? AppendJsonBase64(out, value) : AppendJsonBytes(out, value);
  } else {
    AppendJson(out, value);
  }
}

// What the first element at each depth implies.
void AppendShapeOf(const JsonValue& value, Shape& shape) {
  for (const JsonValue* at = &value; at->is_list(); ++at) {
    shape.push_back(at->size());
    if (at->size() == 0) break;
  }
}

// Where it gives a value, `indices` has been extended to lead to it.
const JsonValue* FindMisfit(const JsonValue& value, DimSpan shape, Dims& indices) {
  if (shape.empty()) return value.is_list() ? &value : nullptr;
  if (!value.is_list() || value.size() != shape[0]) return &value;
  indices.push_back(0);
  for (const JsonValue& item : value.items()) {
    if (shape.size() > 1 || item.is_list())
      if (const JsonValue* misfit = FindMisfit(item, shape.subspan(1), indices)) return misfit;
    ++indices.back();
  }
  indices.pop_back();
  return nullptr;
}

Status BadElement(const JsonValue& value, int64_t flat_index, const Tensor& tensor) {
  Dims indices(tensor.rank());
  for (int axis = tensor.rank(); axis-- > 0; flat_index /= tensor.dim(axis))
    indices[axis] = flat_index % tensor.dim(axis);
  const std::string where = indices.empty() ? "" : Str("at ", DimSpan(indices), ", ");
  if (tensor.dtype() == DType::kString && IsBase64Object(value))
    return InvalidArgument(where, "the text of \"b64\" is not base64");
  return InvalidArgument(where, value.Describe(), " is not a value of type ", tensor.dtype());
}

// `shape` has a first dimension for `parts`, or is that of the only one.
StatusOr<Tensor> ReadParts(absl::Span<const JsonValue* const> parts, Shape shape, DType dtype) {
  const size_t outer_rank = shape.size();
  AppendShapeOf(*parts[0], shape);
  // Before allocating: the first elements alone can imply any size.
  for (size_t i = 0; i < parts.size(); ++i) {
    Dims indices(outer_rank, i);
    const JsonValue* misfit = FindMisfit(*parts[i], DimSpan(shape).subspan(outer_rank), indices);
    GN_REQUIRE(!misfit, "at ", DimSpan(indices), ", ", misfit->Describe(),
               " does not fit the shape of the first elements, ", DimSpan(shape));
  }
  Tensor tensor;
  GN_RETURN_IF_ERROR(DispatchJsonTypes(dtype, [&]<typename T>() -> Status {
    GN_ASSIGN_OR_RETURN(tensor, Tensor::Allocate(dtype, shape));
    T* out = tensor.mutable_data<T>();
    for (const JsonValue* part : parts) {
      for (const JsonValue *at = part, *end = part->next(); at != end;
           at = at->is_list() ? at + 1 : at->next()) {
        if (at->is_list()) continue;
        if (!ReadElement(*at, *out)) return BadElement(*at, out - tensor.data<T>(), tensor);
        ++out;
      }
    }
    return OkStatus();
  }));
  return tensor;
}

// False once `out` is too long, which even a tensor without elements can make it.
template <typename T>
bool AppendNested(std::string& out, const T*& next, DimSpan shape,
                  const TensorJsonOptions& options) {
  if (shape.empty()) {
    AppendElement(out, *next++, options);
  } else {
    out += '[';
    for (int64_t i = 0; i < shape[0]; ++i) {
      if (i > 0) out += ',';
      if (!AppendNested(out, next, shape.subspan(1), options)) return false;
    }
    out += ']';
  }
  return std::ssize(out) <= options.max_bytes;
}

}  // namespace

StatusOr<Tensor> TensorFromJson(const JsonValue& value, DType dtype) {
  return ReadParts({&value}, {}, dtype);
}

StatusOr<Tensor> TensorFromJsonRows(absl::Span<const JsonValue* const> rows, DType dtype) {
  return ReadParts(rows, {std::ssize(rows)}, dtype);
}

Status AppendTensorJson(std::string& out, const Tensor& tensor, const TensorJsonOptions& options) {
  return DispatchJsonTypes(tensor.dtype(), [&]<typename T>() -> Status {
    const T* next = tensor.data<T>();
    if (AppendNested(out, next, tensor.shape(), options)) return OkStatus();
    return ResourceExhausted("the JSON would be over the limit of ", options.max_bytes, " bytes");
  });
}

}  // namespace grapnel

#include <algorithm>

#include "base/kernel_scope.h"
#include "bindings/c/boundary.h"
#include "formats/raw_tensor.h"

namespace grapnel::c {
namespace {

StatusOr<DimSpan> ShapeAt(const int64_t* dims, size_t rank) {
  GN_REQUIRE(dims || rank == 0, "dims is NULL, but the rank is ", rank);
  GN_REQUIRE(rank <= kMaxRank, "a rank is at most ", kMaxRank, ", not ", rank);
  return DimSpan(dims, rank);
}

}  // namespace

extern "C" {

grapnel_status* grapnel_tensor_new(int dtype, const int64_t* dims, size_t rank, const void* data,
                                   size_t size, grapnel_tensor** out) {
  return Produce(out, [&]() -> StatusOr<Tensor> {
    const auto type = static_cast<DType>(dtype);
    GN_REQUIRE(IsStorable(dtype) && IsPlain(type), "the dtype ", dtype,
               " is not one of numbers or booleans");
    GN_ASSIGN_OR_RETURN(const DimSpan shape, ShapeAt(dims, rank));
    GN_ASSIGN_OR_RETURN(const absl::string_view bytes, BytesAt(data, size));
    GN_ASSIGN_OR_RETURN(const int64_t needed, CheckedByteSize(type, shape));
    GN_REQUIRE(size == needed, type, shape, " takes ", needed, " bytes, but got ", size);
    GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type, shape));
    std::ranges::copy(bytes, tensor.mutable_data());
    NormalizeBools(tensor);
    return tensor;
  });
}

grapnel_status* grapnel_tensor_new_strings(const int64_t* dims, size_t rank, const char* data,
                                           const size_t* sizes, size_t count,
                                           grapnel_tensor** out) {
  return Produce(out, [&]() -> StatusOr<Tensor> {
    GN_ASSIGN_OR_RETURN(const DimSpan shape, ShapeAt(dims, rank));
    GN_REQUIRE(count == NumElements(shape), count, " strings do not fill the shape ", shape);
    GN_REQUIRE(sizes || count == 0, "sizes is NULL");
    GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kString, shape));
    for (size_t i = 0; i < count; data += sizes[i++]) {
      GN_ASSIGN_OR_RETURN(const absl::string_view text, BytesAt(data, sizes[i]));
      tensor.mutable_data<std::string>()[i] = std::string(text);
    }
    GN_RETURN_IF_ERROR(CountStrings(tensor));
    return tensor;
  });
}

grapnel_dtype grapnel_tensor_dtype(const grapnel_tensor* tensor) {
  return static_cast<grapnel_dtype>(tensor->value.dtype());
}

size_t grapnel_tensor_rank(const grapnel_tensor* tensor) { return tensor->value.rank(); }

const int64_t* grapnel_tensor_dims(const grapnel_tensor* tensor) {
  return tensor->value.shape().data();
}

size_t grapnel_tensor_element_count(const grapnel_tensor* tensor) { return tensor->value.size(); }

const void* grapnel_tensor_data(const grapnel_tensor* tensor) {
  return IsPlain(tensor->value.dtype()) ? tensor->value.data() : nullptr;
}

size_t grapnel_tensor_byte_size(const grapnel_tensor* tensor) {
  return IsPlain(tensor->value.dtype()) ? tensor->value.byte_size() : 0;
}

const char* grapnel_tensor_string(const grapnel_tensor* tensor, size_t index, size_t* size) {
  const Tensor& value = tensor->value;
  const bool exists = value.dtype() == DType::kString && index < value.size();
  const std::string* text = exists ? value.data<std::string>() + index : nullptr;
  if (size) *size = text ? text->size() : 0;
  return text ? text->c_str() : nullptr;
}

void grapnel_tensor_free(grapnel_tensor* tensor) { delete tensor; }

}  // extern "C"
}  // namespace grapnel::c

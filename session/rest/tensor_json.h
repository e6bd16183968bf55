// Tensors as nested JSON lists, for every type but complex numbers, resources and variants.
#pragma once

#include <string>

#include "base/tensor.h"
#include "session/rest/json_document.h"

namespace grapnel {

// The lists give the shape. An error names the element at fault by its indices.
StatusOr<Tensor> TensorFromJson(const JsonValue& value, DType dtype);
// The same for a tensor whose rows lie apart. There is at least one.
StatusOr<Tensor> TensorFromJsonRows(absl::Span<const JsonValue* const> rows, DType dtype);

struct TensorJsonOptions {
  bool strings_as_base64 = false;  // Otherwise only those that are not UTF-8 are.
  int64_t max_bytes = INT32_MAX;   // Of all of `out`. More is ResourceExhausted.
};

Status AppendTensorJson(std::string& out, const Tensor& tensor, const TensorJsonOptions& options);

}  // namespace grapnel

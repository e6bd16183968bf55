// NumPy's .npy files.
#pragma once

#include <string>

#include "base/tensor.h"

namespace grapnel {

bool LooksLikeNpy(absl::string_view bytes);

// Takes either byte order and either axis order. Unicode strings become UTF-8.
StatusOr<Tensor> ReadNpy(const std::string& path);
StatusOr<Tensor> ParseNpy(absl::string_view bytes);

// Atomic. bfloat16 is written as float32, a quantized type as its integers, and strings as bytes,
// which in this format lose their trailing zero bytes.
Status WriteNpy(const std::string& path, const Tensor& tensor);

}  // namespace grapnel

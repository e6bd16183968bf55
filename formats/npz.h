// NumPy's .npz files, as numpy.savez and numpy.savez_compressed write them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

bool LooksLikeNpz(absl::string_view bytes);

// The arrays by name, each as ParseNpy reads it.
StatusOr<std::map<std::string, Tensor>> ParseNpz(absl::string_view bytes);
StatusOr<std::map<std::string, Tensor>> ReadNpz(const std::string& path);

// The paths of a folder's .npz files, other than hidden ones, with 2.npz before 10.npz.
StatusOr<std::vector<std::string>> ListNpzFiles(const std::string& folder);

}  // namespace grapnel

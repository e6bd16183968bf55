// From stored Examples to the tensors of a step's inputs.
#pragma once

#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// Of its features, and then of its feature lists.
StatusOr<std::vector<std::string>> FeatureKeys(const std::string& example);

// These give a tensor that `shape` accepts. Each Example is a row of it, unless the shape has no
// place for rows. Numbers have the type that they are stored with.
StatusOr<Tensor> FeatureTensor(const std::vector<std::string>& examples, const std::string& key,
                               const PartialShape& shape);
StatusOr<Tensor> RecordsTensor(std::vector<std::string> records, const PartialShape& shape);

}  // namespace grapnel

#pragma once

#include "base/tensor.h"

namespace grapnel {
namespace proto {
class ExampleInput;
}

// What a classification or regression signature is fed: a vector of serialized Examples, each with
// the features of the context that it lacks itself.
StatusOr<Tensor> SerializedExamples(const proto::ExampleInput& input);

}  // namespace grapnel

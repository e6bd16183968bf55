// Signatures that take tf.Examples and give classes or numbers. As with TensorFlow Serving's
// default, their keys decide what they are, and their method's name does not.
#pragma once

#include "formats/model.h"
#include "server/models/served_model.h"

namespace grapnel {

inline constexpr char kExamplesKey[] = "inputs";

Status CheckClassifies(const Signature& signature);
Status CheckRegresses(const Signature& signature);

// The input for the examples. Each gets a copy of the context, which `max_bytes` bounds.
StatusOr<KeyedTensors> InputsOf(const proto::ExampleInput& input, int64_t max_bytes);

// From the outputs for so many examples. ResourceExhausted where it would take over `max_bytes`.
StatusOr<proto::ClassificationResult> ToClassifications(const KeyedTensors& outputs,
                                                        int64_t examples, int64_t max_bytes);
StatusOr<proto::RegressionResult> ToRegressions(const KeyedTensors& outputs, int64_t examples);

}  // namespace grapnel

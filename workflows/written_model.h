// A model that `optimize` wrote, beside its original in the user's TensorFlow.
#pragma once

#include <optional>
#include <string>

#include "workflows/optimize.h"
#include "workflows/setup.h"

namespace grapnel::workflows {

// What makes FormatForPath choose it: ".pb", ".meta" or "/".
const char* ExtensionOf(ModelFormat format);

// The scenario's model, as it is given, in TensorFlow. Unless a loader is chosen, it is
// tf.saved_model.load where the step is a signature's call.
Scenario InTensorFlow(const Setup& setup, const Subject& subject);

// `setup` for another model, with the subject's step on the very same inputs.
Setup WithStepOf(const Subject& subject, ModelSource model, Setup setup);
// Loads that model, with the subject's requests.
StatusOr<Subject> LoadWithStepOf(const Subject& subject, const Setup& written);

// Why TensorFlow does not take the model as it is given, or nothing if it does. Some models that a
// session serves fail under tf.saved_model.load.
std::optional<std::string> RefusalOf(const Setup& original, const Subject& subject);

// Runs the files at `path` with each loader that takes the original, and adds to the result's
// checks and notes. The expected results are the original's without Grappler, which computes some
// models wrongly.
Status CheckWrittenModel(const Setup& setup, const OptimizeRequest& request,
                         const std::string& path, OptimizeResult& result);

}  // namespace grapnel::workflows

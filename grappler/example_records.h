// Made-up tf.Examples and tf.SequenceExamples.
#pragma once

#include <string>

#include "grappler/value_readers.h"

namespace grapnel {

struct ExampleRecord {
  std::string bytes;
  std::string description;
  bool has_steps = false;
};

// A record with the features that the parsers ask for. A sequence has `steps` steps, a feature of
// any length has one value, numbers are zeros, and a lone string is `image_file` if there is one.
ExampleRecord MakeExampleRecord(absl::Span<const Reader> parsers, int64_t steps,
                                absl::string_view image_file);

}  // namespace grapnel

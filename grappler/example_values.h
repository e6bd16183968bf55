// Made-up inputs that a graph accepts.
#pragma once

#include <string>
#include <vector>

#include "grappler/value_readers.h"

namespace grapnel {

struct ExampleRequest {
  std::string name;  // With `seed`, it decides the random values.
  DType dtype;
  Shape shape;
  absl::Span<const Reader> readers;
  int64_t batch;
  int64_t sequence_length;
  uint64_t seed;
  absl::string_view image_file;  // What strings hold, in a model that decodes images.
  int64_t open_size = 1;         // For the steps of a sequence within a record.
  Tensor vocabulary;             // Unless invalid, the keys to choose from.
};

struct Example {
  Tensor value;
  std::string description;  // "indices below 1000".
  bool is_random = false;
  bool has_open_size = false;  // It depends on the request's `open_size`.
};

// A file that the module's image decoders take; empty where it has none.
StatusOr<std::string> ExampleImageFile(const Module& module, int64_t side);

// Indices lie within their table, lengths within their sequence, and records can be parsed.
StatusOr<Example> MakeExample(const ExampleRequest& request);

}  // namespace grapnel

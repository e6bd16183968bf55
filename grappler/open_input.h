// An input that is to be generated, and what the graph says of its shape.
#pragma once

#include <string>
#include <vector>

#include "grappler/example_feeds.h"
#include "grappler/value_readers.h"

namespace grapnel {

// One tensor to feed.
struct InputPart {
  size_t index;      // Among the missing inputs.
  std::string name;  // Of the tensor.
  std::string key;   // In the signature, or else the node's name.
  DType dtype;
  PartialShape shape;
  std::vector<Reader> readers;
  Tensor fallback;    // A placeholder's constant default, if it has one.
  Tensor vocabulary;  // The keys of a table that it is looked up in, if they are known.
};

struct OpenInput {
  enum Kind : uint8_t {
    kDense,   // One part.
    kRagged,  // The flat values, then the row splits, outermost first.
    kSplits,  // Row splits whose values were not found. `shape` has the number of rows.
    kSparse,  // The indices, the values and, where the step reads it, the dense shape.
  };

  Kind kind = kDense;
  std::vector<InputPart> parts;
  PartialShape shape;        // Of the whole, as if it were dense.
  bool is_declared = false;  // The shape needed no guess, but for its batch.
  // For an input without a rank: the size of its last axis, should it have one.
  int64_t last_size = kUnknownDim;
};

bool HasOpenInnerSize(const PartialShape& shape);

// As a dense input. Its readers are followed for `max_steps`, as in FindReaders.
OpenInput ExamineInput(const Module& module, const Shapes& shapes, const MissingInput& missing,
                       size_t index, int64_t max_steps);

// Sets the `vocabulary` of each part that is looked up in a table of constant keys.
void FindVocabularies(const Module& module, const Shapes& shapes, int64_t max_steps,
                      std::vector<OpenInput>& inputs);

}  // namespace grapnel

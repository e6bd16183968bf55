// Sizes for the inputs' open dimensions with which a graph's shapes agree.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "grappler/open_input.h"

namespace grapnel {

inline constexpr int64_t kUsualImageSize = 224;

struct ShapeChoice {
  struct OfInput {
    int rank = 0;  // For an input without one.
    int batch_axis = 0;
    int64_t last_size = kUnknownDim;  // Where known, it replaces `length` on the last axis.
  };

  // A complete shape, and whether `batch` and `length` are in it.
  struct Completed {
    Shape shape;
    bool has_batch = false;
    bool has_length = false;
  };
  Completed Complete(const OpenInput& input, size_t index) const;

  int64_t batch;
  int64_t length;  // For the open dimensions other than the batch.
  std::vector<OfInput> inputs;
  std::optional<size_t> batched_input;  // Where set, the others have a batch of one.
};

// All that the step is fed under a choice. Only small tensors need their values.
using TrialFeeds = std::function<StatusOr<Feeds>(const ShapeChoice&)>;

// The choice with the fewest shape errors among the `needed` nodes. It may narrow an input's shape.
ShapeChoice SearchShapes(const Module& module, std::vector<OpenInput>& inputs,
                         const std::vector<bool>& needed, const ExampleSettings& settings,
                         const TrialFeeds& feeds_for);

}  // namespace grapnel

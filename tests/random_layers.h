// Seeded random networks: convolutions, matmuls, attention, normalizations and activations, in the
// spellings that TensorFlow and grapnel fuse and in near misses of them.
#pragma once

#include <cstdint>
#include <string>

#include "grappler/item.h"
#include "optimizers/context.h"

namespace grapnel {

struct RandomLayers {
  GrapplerItem original;  // Its init op is named "init".
  GrapplerItem optimized;
  std::string text;  // The original and how it was optimized, for people.
};

// Some have their variables frozen, and some skip passes.
RandomLayers OptimizeRandomLayers(uint64_t seed, Target target);

}  // namespace grapnel

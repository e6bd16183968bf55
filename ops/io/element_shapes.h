#pragma once

#include "graph/shape_context.h"

namespace grapnel {

// For an op whose outputs are the components of a dataset's element, with their `output_shapes`.
Status ElementShapes(ShapeContext& context);

}  // namespace grapnel

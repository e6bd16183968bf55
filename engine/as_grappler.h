// A graph as TensorFlow's remapper finds it, for predictions that have no TensorFlow.
#pragma once

#include "grappler/item.h"

namespace grapnel {

// Runs those of grapnel's passes and rules that Grappler has too. The result is only to be priced:
// like Grappler's, it may differ where a value is not finite.
Status SimplifyAsGrappler(GrapplerItem& item);

}  // namespace grapnel

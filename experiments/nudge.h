// A step whose numbers are a little off, to learn how far rounding can move its results.
#pragma once

#include "grappler/item.h"

namespace grapnel {

// Moves the floating elements of feeds, constants and variables by about 10^-5 of themselves, or a
// step of a half-width type. Scalars and whole numbers, such as masks, are taken to be exact.
// Rounds 0 and 1 move opposite ways, and so on, so that one of a pair crosses any near threshold.
StatusOr<GrapplerItem> Nudge(GrapplerItem item, int round);

}  // namespace grapnel

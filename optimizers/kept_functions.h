// tf.saved_model.load calls and differentiates a SavedModel's functions by their names. The passes
// know only how the main graph calls them, so what they make of a function must go under a new
// name.
#pragma once

#include "graph/module.h"

namespace grapnel {

// Gives each of `original`'s functions back its definition. The main graph, and the functions that
// it reaches, call renamed copies of the rewritten ones.
void RestoreFunctions(const Module& original, Module& rewritten);

}  // namespace grapnel

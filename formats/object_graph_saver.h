// A saver for a TensorFlow 2 model that was stored without one.
#pragma once

#include "formats/model.h"

namespace grapnel {

// Gives the model's graph a saver for the variables and tables that its calls use, under the keys
// that its checkpoint has for them. Does nothing where it finds none.
Status AddSaverFromObjectGraph(Model& model);

}  // namespace grapnel

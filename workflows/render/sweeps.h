// What a single step's answer shares with a row of a sweep.
#pragma once

#include "workflows/render/render.h"

namespace grapnel::workflows {

struct Simulation;

Json Outline(const Simulation& simulation);

}  // namespace grapnel::workflows

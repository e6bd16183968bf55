// What a single step's answer shares with a row of a sweep.
#pragma once

#include "workflows/render/render.h"

namespace grapnel::workflows {

struct Simulation;

Json Outline(const Simulation& simulation);

// What a million requests of one step each cost, at `price` an hour.
void AddCost(double price, double step_micros, Answer& answer);

}  // namespace grapnel::workflows

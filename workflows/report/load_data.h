#pragma once

#include "experiments/load_tally.h"
#include "workflows/display/json.h"
#include "workflows/display/wording.h"

namespace grapnel {

// One run under load, with the same keys in every answer and in the report's tables.
Json LoadData(const LoadResult& result, const Wording& wording);

}  // namespace grapnel

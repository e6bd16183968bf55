// One run under load, as every answer and the report show it.
#pragma once

#include "experiments/load_tally.h"
#include "workflows/display/json.h"
#include "workflows/display/wording.h"

namespace grapnel {

Json LoadData(const LoadResult& result, const Wording& wording);
// A line for each kind of failure and each caveat, which begins with `label`.
Lines LoadRemarks(const LoadResult& result, const std::string& label, const Wording& wording);

}  // namespace grapnel

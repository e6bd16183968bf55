// The requests of a load test, read before it begins.
#pragma once

#include <string>
#include <vector>

#include "experiments/load.h"
#include "experiments/request_sample.h"

namespace grapnel::workflows {

// Whether they differ in a dimension other than the first.
bool VaryBeyondRows(const RequestSample& sample);
// Of the request of the median size.
int64_t UsualRows(const RequestSample& sample);
// For the item's sample: all but `connect`.
LoadTarget TargetFor(const GrapplerItem& item, const RequestSample& sample);
// Where the sample is not all of the requests, a sentence that says so.
std::vector<std::string> NotesOn(const RequestSample& sample);

}  // namespace grapnel::workflows

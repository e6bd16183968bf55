#pragma once

#include <string>

#include "proto/metadata.pb.h"
#include "runtime/plan.h"

namespace grapnel {

// The name under which a session's StepStats give the most memory that the whole step held.
inline constexpr char kStepPeakAllocator[] = "grapnel_step";

// A traced step as StepStats and a cost graph. Each node's timeline label is "name = Op(inputs)".
proto::RunMetadata ToRunMetadata(const StepTrace& trace, const std::string& device);
// The same in place. A message on a protobuf arena is filled in under half the time.
void FillRunMetadata(const StepTrace& trace, const std::string& device,
                     proto::RunMetadata& metadata);

}  // namespace grapnel

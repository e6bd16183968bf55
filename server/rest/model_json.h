// A model's status and metadata, as protobuf's JSON mapping gives TensorFlow Serving's messages.
#pragma once

#include <string>

#include "server/models/served_model.h"

namespace grapnel {

std::string WriteStatusJson(const proto::GetModelStatusResponse& statuses);
StatusOr<std::string> WriteMetadataJson(const std::string& model, const ServedVersion& version);

}  // namespace grapnel

// A client's side of TensorFlow Serving's REST API.
#pragma once

#include <map>
#include <string>

#include "base/tensor.h"
#include "session/rest/http_message.h"

namespace grapnel {
namespace proto {
class ModelSpec;
class SignatureDefMap;
}  // namespace proto

// "/v1/models/NAME", with the version or the label that `spec` has. Add ":predict" or "/metadata".
std::string RestModelPath(const proto::ModelSpec& spec);

// In columns, which hold tensors of any shapes. An empty `signature` is the default one.
StatusOr<std::string> PredictRequestJson(const std::string& signature,
                                         const std::map<std::string, Tensor>& inputs);

// Of a metadata answer: each signature's method, and its tensors' keys, names, types and shapes.
// An input with a default has an entry, without its value, in `defaults`.
StatusOr<proto::SignatureDefMap> SignaturesFromMetadataJson(std::string json);

// Ok for HTTP 200; otherwise the code for its HTTP status, and the server's message.
Status StatusOfResponse(const HttpResponse& response);

}  // namespace grapnel

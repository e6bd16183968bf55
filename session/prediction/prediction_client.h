// A client of a server that speaks TensorFlow Serving's protocol, over gRPC or REST.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "base/tensor.h"
#include "session/prediction/polled_http.h"

namespace grapnel {
namespace proto {
class SignatureDefMap;
}

// Inputs and outputs go by their keys in the signature.
struct PredictCall {
  std::string signature;
  std::map<std::string, Tensor> inputs;
  std::vector<std::string> outputs;  // Empty for all.
};

// Of one model. It has a connection of its own, and is for one thread at a time.
class PredictionClient {
 public:
  // `target` is "grpc://HOST:PORT", or an http or https URL. It connects at its first call.
  static StatusOr<std::unique_ptr<PredictionClient>> Create(const std::string& target,
                                                            const TlsFiles& tls,
                                                            const std::string& model);
  virtual ~PredictionClient() = default;

  // Unimplemented where a gRPC server has no models, as one of sessions.
  virtual StatusOr<proto::SignatureDefMap> Signatures(const Cancellation& cancellation) = 0;
  // Any client of the same target and model can send it.
  virtual StatusOr<std::string> Encode(const PredictCall& call) const = 0;
  // Receives the whole answer, and does not decode it.
  virtual Status Predict(const std::string& encoded, const Cancellation& cancellation) = 0;
  // Where the same can be posted without blocking. Only REST without TLS has such a place.
  virtual StatusOr<std::optional<PostEndpoint>> FindEndpoint(const Cancellation&) const {
    return std::nullopt;
  }
};

bool IsHttpTarget(const std::string& target);

}  // namespace grapnel

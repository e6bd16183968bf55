// What the gRPC and REST front ends ask of a served model.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/cancellation.h"
#include "base/tensor.h"
#include "proto/serving.pb.h"

namespace grapnel {

using KeyedTensors = std::map<std::string, Tensor>;  // By a signature's keys.

// One loaded version. Thread-safe. An empty `signature` stands for "serving_default".
class ServedVersion {
 public:
  virtual ~ServedVersion() = default;

  virtual int64_t version() const = 0;
  virtual const proto::SignatureDefMap& signatures() const = 0;
  // Gives the outputs in `output_filter`, or all of them.
  virtual StatusOr<KeyedTensors> Predict(const std::string& signature, const KeyedTensors& inputs,
                                         const std::vector<std::string>& output_filter,
                                         const Cancellation& cancellation) const = 0;
  virtual StatusOr<proto::ClassificationResult> Classify(
      const std::string& signature, const proto::ExampleInput& input,
      const Cancellation& cancellation) const = 0;
  virtual StatusOr<proto::RegressionResult> Regress(const std::string& signature,
                                                    const proto::ExampleInput& input,
                                                    const Cancellation& cancellation) const = 0;
};

// A named model, whose versions come and go. Thread-safe.
class ServedModel {
 public:
  virtual ~ServedModel() = default;

  virtual const std::string& name() const = 0;
  // The version stays loaded while it is held, so a request holds it from start to end.
  virtual StatusOr<std::shared_ptr<const ServedVersion>> Find(
      const proto::ModelSpec& spec) const = 0;
  virtual StatusOr<proto::GetModelStatusResponse> Statuses(const proto::ModelSpec& spec) const = 0;
};

}  // namespace grapnel

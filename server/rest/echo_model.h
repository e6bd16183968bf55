// For tests and the fuzzer: a model whose outputs are its inputs.
#pragma once

#include <google/protobuf/text_format.h>

#include <atomic>
#include <thread>

#include "formats/example.h"
#include "formats/example_input.h"
#include "server/models/served_model.h"

namespace grapnel {

class EchoVersion final : public ServedVersion {
 public:
  EchoVersion() {
    google::protobuf::TextFormat::ParseFromString(R"(
      signature_def { key: "serving_default" value {
        inputs { key: "x" value { name: "x:0" dtype: DT_FLOAT
                                  tensor_shape { dim { size: -1 } dim { size: 2 } } } }
        outputs { key: "x" value { name: "y:0" dtype: DT_FLOAT tensor_shape { unknown_rank: true } } }
        method_name: "tensorflow/serving/predict" } }
      signature_def { key: "several" value {
        inputs { key: "id" value { dtype: DT_INT64 } }
        inputs { key: "image_bytes" value { dtype: DT_STRING } }
        inputs { key: "flag" value { dtype: DT_BOOL } }
        defaults { key: "flag" value { dtype: DT_BOOL bool_val: true } } } }
      signature_def { key: "text" value { inputs { key: "s" value { dtype: DT_STRING } } } }
      signature_def { key: "parts" value {
        inputs { key: "r" value { composite_tensor {
          components { name: "values:0" dtype: DT_STRING }
          components { name: "splits:0" dtype: DT_INT64 } } } }
        inputs { key: "s" value { dtype: DT_FLOAT coo_sparse {
          values_tensor_name: "v:0" indices_tensor_name: "i:0" dense_shape_tensor_name: "d:0" } } } } }
      signature_def { key: "held" value {} })",
                                                  &signatures_);
  }

  int64_t version() const override { return 7; }
  const proto::SignatureDefMap& signatures() const override { return signatures_; }

  // The signature "held" waits until it is released or cancelled.
  StatusOr<KeyedTensors> Predict(const std::string& signature, const KeyedTensors& inputs,
                                 const std::vector<std::string>& /*output_filter*/,
                                 const Cancellation& cancellation) const override {
    if (signature != "held") return inputs;
    ++held;
    while (!is_released && cancellation.Check().ok())
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    --held;
    GN_RETURN_IF_ERROR(cancellation.Check());
    return inputs;
  }

  // Each feature is a class, whose label shows its name and values.
  StatusOr<proto::ClassificationResult> Classify(
      const std::string& /*signature*/, const proto::ExampleInput& input,
      const Cancellation& /*cancellation*/) const override {
    GN_ASSIGN_OR_RETURN(const Tensor examples, SerializedExamples(input));
    proto::ClassificationResult result;
    for (const std::string& example : examples.values<std::string>()) {
      auto& classes = *result.add_classifications();
      GN_ASSIGN_OR_RETURN(const auto features, ReadFeatures(example, ExamplePart::kFeatures));
      for (const auto& [name, feature] : features) {
        auto& scored = *classes.add_classes();
        scored.set_label(Str(name, "=", Show(feature)));
        scored.set_score(0.5);
      }
    }
    return result;
  }

  // Each example's value is its index.
  StatusOr<proto::RegressionResult> Regress(const std::string& /*signature*/,
                                            const proto::ExampleInput& input,
                                            const Cancellation& /*cancellation*/) const override {
    proto::RegressionResult result;
    for (int i = 0; i < input.example_list().examples_size(); ++i)
      result.add_regressions()->set_value(static_cast<float>(i));
    return result;
  }

  mutable std::atomic<int> held = 0;
  std::atomic<bool> is_released = false;

 private:
  static std::string Show(absl::string_view feature) {
    for (const DType dtype : {DType::kString, DType::kFloat, DType::kInt64}) {
      FeatureValues values(dtype);
      if (values.Append(feature).value_or(false))
        return values.ToVector(HeapAllocator()).value_or(Tensor()).ToString(4);
    }
    return "none";
  }

  proto::SignatureDefMap signatures_;
};

// Its one version is 7, with the label "stable".
class EchoModel final : public ServedModel {
 public:
  explicit EchoModel(std::string name) : name_(std::move(name)) {}

  const std::string& name() const override { return name_; }

  StatusOr<std::shared_ptr<const ServedVersion>> Find(const proto::ModelSpec& spec) const override {
    if (!is_loaded || spec.name() != name_ || (spec.has_version() && spec.version().value() != 7) ||
        (spec.has_version_label() && spec.version_label() != "stable")) {
      return NotFound("no such version of '", spec.name(), "'");
    }
    return version;
  }

  StatusOr<proto::GetModelStatusResponse> Statuses(const proto::ModelSpec& spec) const override {
    GN_RETURN_IF_ERROR(Find(spec).status());
    proto::GetModelStatusResponse response;
    auto& status = *response.add_model_version_status();
    status.set_version(7);
    status.set_state(proto::ModelVersionStatus::AVAILABLE);
    return response;
  }

  const std::shared_ptr<EchoVersion> version = std::make_shared<EchoVersion>();
  std::atomic<bool> is_loaded = true;

 private:
  const std::string name_;
};

}  // namespace grapnel

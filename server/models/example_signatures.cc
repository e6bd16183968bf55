#include "server/models/example_signatures.h"

#include <algorithm>

#include "formats/example_input.h"
#include "server/limits.h"

namespace grapnel {
namespace {

constexpr char kClassesKey[] = "classes";
constexpr char kScoresKey[] = "scores";
constexpr char kRegressionKey[] = "outputs";

bool HasKey(const std::vector<SignatureTensor>& tensors, const char* key) {
  return std::ranges::count(tensors, key, &SignatureTensor::key) > 0;
}

bool TakesOnlyExamples(const Signature& signature) {
  return signature.inputs.size() == 1 && HasKey(signature.inputs, kExamplesKey);
}

// Null where the signature has no such output.
StatusOr<const Tensor*> FindMatrix(const KeyedTensors& outputs, const char* key, DType dtype,
                                   int64_t rows) {
  const auto found = outputs.find(key);
  if (found == outputs.end()) return static_cast<const Tensor*>(nullptr);
  const Tensor& value = found->second;
  GN_REQUIRE(value.dtype() == dtype && value.rank() == 2 && value.dim(0) == rows, "the output '",
             key, "' must be a matrix of ", dtype, " with a row for each of the ", rows,
             " examples, but is ", value.ToString());
  return &value;
}

}  // namespace

Status CheckClassifies(const Signature& signature) {
  const auto& outputs = signature.outputs;
  GN_REQUIRE(TakesOnlyExamples(signature) && outputs.size() <= 2 &&
                 (HasKey(outputs, kClassesKey) || HasKey(outputs, kScoresKey)),
             "the signature does not classify, which takes the one input '", kExamplesKey,
             "' and gives '", kClassesKey, "', '", kScoresKey, "' or both");
  return OkStatus();
}

Status CheckRegresses(const Signature& signature) {
  GN_REQUIRE(TakesOnlyExamples(signature) && signature.outputs.size() == 1 &&
                 HasKey(signature.outputs, kRegressionKey),
             "the signature is no regression, which takes the one input '", kExamplesKey,
             "' and gives the one output '", kRegressionKey, "'");
  return OkStatus();
}

StatusOr<KeyedTensors> InputsOf(const proto::ExampleInput& input, int64_t max_bytes) {
  const proto::ExampleInput::List& list = input.example_list_with_context();
  const int64_t bytes = std::ssize(list.context()) * list.examples_size();
  if (bytes > max_bytes) {
    return ResourceExhausted("the examples' copies of the context take ", bytes,
                             " bytes, over the server's limit of ", max_bytes,
                             " (`max_message_bytes`)");
  }
  GN_ASSIGN_OR_RETURN(Tensor examples, SerializedExamples(input));
  return KeyedTensors{{kExamplesKey, std::move(examples)}};
}

StatusOr<proto::ClassificationResult> ToClassifications(const KeyedTensors& outputs,
                                                        int64_t examples, int64_t max_bytes) {
  GN_ASSIGN_OR_RETURN(const Tensor* labels,
                      FindMatrix(outputs, kClassesKey, DType::kString, examples));
  GN_ASSIGN_OR_RETURN(const Tensor* scores,
                      FindMatrix(outputs, kScoresKey, DType::kFloat, examples));
  GN_REQUIRE(labels || scores, "the signature gave neither classes nor scores");
  const int64_t classes = (labels ? labels : scores)->dim(1);
  GN_REQUIRE(!scores || scores->dim(1) == classes, "each example has ", classes, " classes, but ",
             scores->dim(1), " scores");
  GN_RETURN_IF_ERROR(
      CheckMessageSize(examples * classes * int64_t{sizeof(proto::ClassificationResult::Class)},
                       {.max_message_bytes = max_bytes}));
  proto::ClassificationResult result;
  for (int64_t row = 0; row < examples; ++row) {
    proto::ClassificationResult::Classes& of_example = *result.add_classifications();
    for (int64_t i = row * classes; i < (row + 1) * classes; ++i) {
      proto::ClassificationResult::Class& entry = *of_example.add_classes();
      if (labels) entry.set_label(labels->data<std::string>()[i]);
      if (scores) entry.set_score(scores->data<float>()[i]);
    }
  }
  return result;
}

StatusOr<proto::RegressionResult> ToRegressions(const KeyedTensors& outputs, int64_t examples) {
  GN_REQUIRE(outputs.contains(kRegressionKey), "the signature gave no value");
  const Tensor& values = outputs.at(kRegressionKey);
  GN_REQUIRE(values.dtype() == DType::kFloat &&
                 (values.shape() == Shape{examples} || values.shape() == Shape{examples, 1}),
             "the output '", kRegressionKey, "' must hold one float32 for each of the ", examples,
             " examples, but is ", values.ToString());
  proto::RegressionResult result;
  for (const float value : values.values<float>()) result.add_regressions()->set_value(value);
  return result;
}

}  // namespace grapnel

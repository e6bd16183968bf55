// Any bytes, sent to any gRPC method of a served model, give an answer or an error that is the
// client's. The first byte chooses the method.
#include <array>
#include <cstdio>
#include <cstdlib>

#include "server/models/prediction_service.h"
#include "server/models/test_support.h"
#include "server/models/version_manager.h"

namespace grapnel {
namespace {

constexpr ServerLimits kLimits{.max_message_bytes = 1 << 16};

struct FuzzedServer {
  RequestQueue queue{{}};
  const ServingLog log = [](const std::string&) {};
  const std::unique_ptr<VersionManager> model = Must(VersionManager::Start(
      {.name = "m", .path = WriteEveryKindOfSignature("served_model")},
      [this](const VersionToLoad& source) {
        return LoadVersion(source, {.max_message_bytes = kLimits.max_message_bytes}, queue, log);
      },
      log));
  ServingMetrics metrics{*model, nullptr};
  const PredictionService service{*model, kLimits, metrics};
};

template <typename Request>
void WriteSeed(char method, const std::string& text) {
  const std::string bytes = method + FromText<Request>(text).SerializeAsString();
  Must(WriteFileAtomically(Str("corpus-grpc/seed-", std::hash<std::string>()(bytes)), bytes));
}

}  // namespace
}  // namespace grapnel

// Protobuf's parser is not instrumented, so valid requests would take long to find.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace grapnel;
  google::protobuf::SetLogHandler(nullptr);
  const auto spec = [](const char* signature) {
    return Str("model_spec { name: 'm' version { value: 1 } signature_name: '", signature, "' } ");
  };
  const std::string shape = " tensor_shape { dim { size: 1 } dim { size: 2 } } } }";
  for (const char* values : {"DT_FLOAT float_val: 1", "DT_FLOAT tensor_content: '12345678'",
                             "DT_COMPLEX64 scomplex_val: [1, 2]", "DT_INT64 int64_val: [1, 300]"}) {
    WriteSeed<proto::PredictRequest>(
        0, Str(spec(""), "output_filter: 'a' inputs { key: 'x' value { dtype: ", values, shape));
  }
  for (const char* values : {"string_val: 'abc'", R"(tensor_content: '\1\1ab')"}) {
    WriteSeed<proto::PredictRequest>(
        0, Str(spec("r"), "inputs { key: 'inputs' value { dtype: DT_STRING ", values, shape));
  }
  const std::string input = "input { example_list_with_context { examples: 'a' context: 'b' } }";
  WriteSeed<proto::ExampleRequest>(1, spec("c") + input);
  WriteSeed<proto::ExampleRequest>(2, spec("r") + input);
  WriteSeed<proto::MultiInferenceRequest>(
      3, Str("tasks { method_name: 'tensorflow/serving/classify' ", spec("c"),
             "} tasks { method_name: 'tensorflow/serving/regress' ", spec("r"), "} ", input));
  WriteSeed<proto::GetModelMetadataRequest>(4, spec("") + "metadata_field: 'signature_def'");
  WriteSeed<proto::GetModelStatusRequest>(5, spec(""));
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace grapnel;
  constexpr std::array kMethods = {"/tensorflow.serving.PredictionService/Predict",
                                   "/tensorflow.serving.PredictionService/Classify",
                                   "/tensorflow.serving.PredictionService/Regress",
                                   "/tensorflow.serving.PredictionService/MultiInference",
                                   "/tensorflow.serving.PredictionService/GetModelMetadata",
                                   "/tensorflow.serving.ModelService/GetModelStatus",
                                   "/grpc.health.v1.Health/Check"};
  static const FuzzedServer* const server = new FuzzedServer;
  if (size == 0) return 0;
  DirectCall call(kMethods[static_cast<uint8_t>(data[0]) % kMethods.size()], {data + 1, size - 1});
  const Status status = server->service.Handle(call);
  if (!absl::IsInternal(status) && !absl::IsUnknown(status)) return 0;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::abort();
}

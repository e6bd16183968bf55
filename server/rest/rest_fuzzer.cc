// Any bytes, as a body and as a stream of HTTP requests, give errors or values; and what is written
// of those values is JSON again.
#include <cstdlib>

#include "server/rest/content_encoding.h"
#include "server/rest/echo_model.h"
#include "server/rest/example_json.h"
#include "server/rest/predict_json.h"
#include "server/rest/routes.h"
#include "session/rest/http_reader.h"
#include "session/rest/json_scalars.h"
#include "session/rest/rest_requests.h"
#include "session/rest/tensor_json.h"

namespace grapnel {
namespace {

constexpr int64_t kMaxFuzzedBytes = 1 << 16;

void MustBeJson(const std::string& text) {
  const Status status = JsonDocument::Parse(text).status();
  // An answer in rows can be a little deeper than its request.
  if (!status.ok() && status.message().find("nested deeper") == std::string::npos) std::abort();
}

void MustRoundTrip(const JsonValue& value, DType dtype) {
  const StatusOr<Tensor> tensor = TensorFromJson(value, dtype);
  if (!tensor.ok()) return;
  std::string first;
  std::string second;
  AppendTensorJson(first, *tensor, {}).IgnoreError();
  const Tensor again = TensorFromJson(JsonDocument::Parse(first).value()->root(), dtype).value();
  AppendTensorJson(second, again, {}).IgnoreError();
  if (first != second) std::abort();
}

void FuzzBody(const std::string& body) {
  static const EchoVersion& version = *new EchoVersion;
  SignaturesFromMetadataJson(body).IgnoreError();
  const auto document = JsonDocument::Parse(body);
  if (!document.ok()) return;
  const JsonValue& root = (*document)->root();
  for (int dtype = 0; dtype < kNumDTypes; ++dtype) MustRoundTrip(root, static_cast<DType>(dtype));
  if (const auto request = ReadPredictJson(root, version.signatures()); request.ok()) {
    const auto answer = WritePredictJson(request->inputs, request->layout, kMaxFuzzedBytes);
    if (answer.ok()) MustBeJson(*answer);
  }
  if (const auto examples = ReadExamplesJson(root); examples.ok())
    MustBeJson(WriteResultsJson(version.Classify("", *examples, Cancellation()).value()));
}

Status FuzzStream(absl::string_view bytes, HttpReader::Expects expects, size_t piece_bytes) {
  const auto reader = HttpReader::Create(expects, [&](char* to, size_t capacity) {
    const size_t count = bytes.copy(to, std::min(capacity, piece_bytes));
    bytes.remove_prefix(count);
    return count;
  });
  while (true) {
    GN_ASSIGN_OR_RETURN(const HttpHead head, reader->ReadHead());
    MustBeJson(JsonString(ParseRoute(head.method, head.target).status().message()));
    MemoryCharge charge;
    GN_ASSIGN_OR_RETURN(std::string body, reader->ReadBody(kMaxFuzzedBytes, charge));
    GN_ASSIGN_OR_RETURN(body, DecodeContent(head.content_encoding, body, kMaxFuzzedBytes, charge));
    FuzzBody(body);
  }
}

}  // namespace
}  // namespace grapnel

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace grapnel;
  SetMemoryLimit(64 << 20);
  FuzzBody({data, size});
  for (const auto expects : {HttpReader::Expects::kRequests, HttpReader::Expects::kResponses})
    for (const size_t piece_bytes : {size % 7 + 1, size})
      FuzzStream({data, size}, expects, piece_bytes).IgnoreError();
  return 0;
}

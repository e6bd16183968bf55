// Small SavedModels, and calls without gRPC, for the tests and the fuzzer.
#pragma once

#include <google/protobuf/message.h>

#include "formats/files.h"
#include "formats/graph_def.h"
#include "formats/messages.h"
#include "proto/model.pb.h"
#include "server/transport.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {

template <typename Message>
Message FromText(absl::string_view text) {
  Message message;
  if (!text.empty()) Must(ParseMessage(text, message));
  return message;
}

// Tensors by key.
using TensorNames = std::map<std::string, std::string>;
struct TestSignature {
  std::string name;
  TensorNames inputs;
  TensorNames outputs;
};

// A node named "init" is its init op.
inline std::string WriteSavedModel(const std::string& folder, absl::string_view graph,
                                   const std::vector<TestSignature>& signatures) {
  const Module module = ParseModule(graph);
  proto::SavedModel stored;
  stored.set_saved_model_schema_version(1);
  proto::MetaGraphDef& meta_graph = *stored.add_meta_graphs();
  meta_graph.mutable_meta_info_def()->add_tags("serve");
  Must(ExportGraphDef(module, *meta_graph.mutable_graph_def()));
  const auto add = [](const TensorNames& tensors, auto& entries) {
    for (const auto& [key, name] : tensors) {
      auto& entry = *entries.Add();
      entry.set_key(key);
      entry.mutable_value()->set_name(name);
    }
  };
  std::vector<TestSignature> all = signatures;
  if (module.graph.Find("init") != kNoNode)
    all.push_back({"__saved_model_init_op", {}, {{"__saved_model_init_op", "init"}}});
  for (const TestSignature& signature : all) {
    auto& entry = *meta_graph.add_signature_def();
    entry.set_key(signature.name);
    add(signature.inputs, *entry.mutable_value()->mutable_inputs());
    add(signature.outputs, *entry.mutable_value()->mutable_outputs());
  }
  Must(WriteMessage(JoinPath(folder, "saved_model.pb"), stored, Encoding::kBinary));
  return folder;
}

// Predicts, classifies by the lengths of serialized examples, and regresses to them.
inline std::string WriteEveryKindOfSignature(const std::string& folder) {
  return WriteSavedModel(
      folder, R"(
    x = Placeholder(dtype=float32, shape=[?,2])
    square = Square(x)
    negative = Neg(x)
    examples = Placeholder(dtype=string, shape=[?])
    bytes = StringLength(examples)
    lengths = Cast(bytes, DstT=float32)
    one = int32[]{1}
    scores = ExpandDims(lengths, one)
    classes = ExpandDims(examples, one))",
      {{"serving_default", {{"x", "x:0"}}, {{"a", "square:0"}, {"b", "negative:0"}}},
       {"c", {{"inputs", "examples:0"}}, {{"classes", "classes:0"}, {"scores", "scores:0"}}},
       {"r", {{"inputs", "examples:0"}}, {{"outputs", "lengths:0"}}}});
}

class DirectCall final : public IncomingCall {
 public:
  DirectCall(std::string method, absl::string_view request)
      : method_(std::move(method)), request_(request) {}

  const std::string& response() const { return response_; }

  const std::string& method() const override { return method_; }
  std::string peer() const override { return ""; }
  const Cancellation& cancellation() const override { return cancellation_; }
  int64_t request_bytes() const override { return std::ssize(request_); }
  absl::string_view SerializedRequest() override { return request_; }
  Status ReadRequest(google::protobuf::Message& request) override {
    return ParseMessage(request_, request);
  }
  Status SetResponse(const google::protobuf::Message& response) override {
    response_ = response.SerializeAsString();
    return OkStatus();
  }

 private:
  const std::string method_;
  const std::string request_;
  const Cancellation cancellation_;
  std::string response_;
};

}  // namespace grapnel

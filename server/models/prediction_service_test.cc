#include "server/models/prediction_service.h"

#include "formats/wire.h"
#include "server/models/request_size.h"
#include "server/models/served_signature.h"
#include "server/models/test_support.h"
#include "server/models/version_manager.h"

namespace grapnel {
namespace {

using absl::StatusCode;

constexpr char kCounter[] = R"(
  counter = VarHandleOp(dtype=float32, shape=[], shared_name='counter')
  zero = float32[]{0}
  one = float32[]{1}
  init = AssignVariableOp(counter, zero)
  bump = AssignAddVariableOp(counter, one)
  bumped = ReadVariableOp(counter, ^bump, dtype=float32)
  read = ReadVariableOp(counter, dtype=float32))";

class PredictionServiceTest : public testing::Test {
 protected:
  Status Serve(const std::string& folder) {
    const ServingLog log = [this](const std::string& line) { log_ += line; };
    const auto load = [=, this](const VersionToLoad& source) {
      return LoadVersion(source, {.max_message_bytes = limits_.max_message_bytes}, queue_, log);
    };
    GN_ASSIGN_OR_RETURN(
        model_, VersionManager::Start({.name = "m", .path = folder, .poll_seconds = 0}, load, log));
    return OkStatus();
  }

  StatusOr<std::string> CallWithBytes(const std::string& method, const std::string& request) {
    ServingMetrics metrics(*model_, nullptr);
    DirectCall call("/tensorflow.serving.PredictionService/" + method, request);
    GN_RETURN_IF_ERROR(PredictionService(*model_, limits_, metrics).Handle(call));
    return call.response();
  }

  template <typename Request, typename Response>
  StatusOr<Response> Call(const std::string& method, const std::string& signature,
                          const std::string& text) {
    const auto request =
        FromText<Request>(Str("model_spec { name: 'm' signature_name: '", signature, "' } ", text));
    GN_ASSIGN_OR_RETURN(const std::string bytes,
                        CallWithBytes(method, request.SerializeAsString()));
    Response response;
    GN_REQUIRE(response.ParseFromString(bytes), "the answer does not parse");
    return response;
  }
  StatusOr<proto::PredictResponse> Predict(const std::string& signature, const std::string& text) {
    return Call<proto::PredictRequest, proto::PredictResponse>("Predict", signature, text);
  }
  StatusOr<proto::ClassificationResponse> Classify(const std::string& signature,
                                                   const std::string& input) {
    return Call<proto::ExampleRequest, proto::ClassificationResponse>("Classify", signature,
                                                                      "input {" + input + "}");
  }
  float FirstOutput(const std::string& signature, const std::string& text = "") {
    return Must(Predict(signature, text)).outputs(0).value().float_val(0);
  }

  const std::string folder_ = JoinPath(TestFolder(), "model");
  const ServerLimits limits_{.max_message_bytes = 1 << 20};
  RequestQueue queue_{{}};
  std::string log_;
  std::unique_ptr<VersionManager> model_;
};

std::string Input(const std::string& key, const std::string& tensor, const Shape& shape) {
  std::string dims;
  for (const int64_t size : shape) dims += Str("dim { size: ", size, " } ");
  return Str("inputs { key: '", key, "' value { ", tensor, " tensor_shape { ", dims, "} } }");
}

TEST_F(PredictionServiceTest, AnswersWithEveryElementAtAnyShape) {
  Must(Serve(WriteEveryKindOfSignature(folder_)));
  for (const Shape& shape : {Shape{2, 2}, Shape{4}}) {
    const proto::PredictResponse response =
        Must(Predict("", Input("x", "dtype: DT_FLOAT float_val: [1, 3]", shape)));
    EXPECT_EQ(response.model_spec().ShortDebugString(),
              R"(name: "m" version { value: 1 } signature_name: "serving_default")");
    ASSERT_EQ(response.outputs_size(), 2);
    const proto::TensorProto& squares = response.outputs(0).value();
    EXPECT_EQ(std::vector(squares.float_val().begin(), squares.float_val().end()),
              (std::vector<float>{1, 9, 9, 9}));
    EXPECT_EQ(squares.tensor_shape().dim_size(), shape.size());
  }
}

TEST_F(PredictionServiceTest, ClassifiesAndRegresses) {
  Must(Serve(WriteEveryKindOfSignature(folder_)));
  const std::string input = "example_list_with_context { context: 'a' examples: ['b', 'cd'] }";
  EXPECT_EQ(Must(Classify("c", input)).result().classifications(1).ShortDebugString(),
            R"(classes { label: "acd" score: 3 })");
  const auto regressed = Call<proto::ExampleRequest, proto::RegressionResponse>(
      "Regress", "r", "input {" + input + "}");
  EXPECT_EQ(Must(regressed).result().ShortDebugString(),
            "regressions { value: 2 } regressions { value: 3 }");
  EXPECT_TRUE(FailsWith(Classify("r", input).status(), StatusCode::kInvalidArgument, "classify"));
  EXPECT_TRUE(FailsWith(Classify("z", input).status(), StatusCode::kInvalidArgument, "'c', 'r'"));
  EXPECT_TRUE(FailsWith(Predict("z", "").status(), StatusCode::kFailedPrecondition, "'c', 'r'"));
}

TEST_F(PredictionServiceTest, SmallRequestsCannotStandForLargeOnes) {
  Must(Serve(WriteEveryKindOfSignature(folder_)));
  const auto is_refused = [](const auto& answer, const char* text) {
    return FailsWith(answer.status(), StatusCode::kResourceExhausted, text);
  };
  const std::string one = "dtype: DT_FLOAT float_val: 1", text(2000, 'a');
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_TRUE(is_refused(Predict("", Input("x", one, {1 << 20, 2})), "tensors take"));
  EXPECT_TRUE(is_refused(Predict("", Input("x", one, {kHuge, kHuge})), "tensors take"));
  EXPECT_TRUE(is_refused(Predict("", Input("x", one, {200'000}) + Input("y", one, {200'000})),
                         "tensors take"));
  EXPECT_TRUE(is_refused(
      Predict("r", Input("inputs", "dtype: DT_STRING string_val: '" + text + "'", {1000})),
      "tensors take"));
  std::string examples;
  for (int i = 0; i < 1000; ++i) examples += "examples: '' ";
  EXPECT_TRUE(is_refused(
      Classify("c", Str("example_list_with_context { context: '", text, "' ", examples, "}")),
      "context"));

  std::string empty_inputs;
  for (int i = 0; i < kMaxRequestMessages; ++i) empty_inputs += wire::Delimited(2, "");
  EXPECT_TRUE(is_refused(CallWithBytes("Predict", empty_inputs), "messages"));
  std::string nested;  // A variant holds tensors.
  for (int i = 0; i < kMaxRequestDepth; ++i)
    nested = wire::Delimited(15, wire::Delimited(3, nested));
  EXPECT_TRUE(is_refused(CallWithBytes("Predict", wire::Delimited(2, wire::Delimited(2, nested))),
                         "nesting"));
  EXPECT_TRUE(FailsWith(CallWithBytes("Predict", "\x12\x7f").status(), StatusCode::kInvalidArgument,
                        "parse"));
}

TEST_F(PredictionServiceTest, WarmingUpLeavesStateThatSignaturesShare) {
  Must(Serve(WriteSavedModel(
      folder_, kCounter, {{"bump", {}, {{"n", "bumped:0"}}}, {"read", {}, {{"n", "read:0"}}}})));
  EXPECT_EQ(FirstOutput("read"), 0);
  for (int count = 1; count < 10; ++count) {
    EXPECT_EQ(FirstOutput("bump"), count);
    EXPECT_EQ(FirstOutput("read"), count);
  }
}

TEST_F(PredictionServiceTest, FiltersPastTheLimitGiveTheirOutputsAndHaveNoOtherEffect) {
  std::string graph = kCounter;
  TensorNames constants;
  for (int i = 0; i < 2 * ServedSignature::kMaxFilteredSteps; ++i) {
    graph += Str("\nc", i, " = float32[]{", i, "}");
    constants[Str("k", i)] = Str("c", i, ":0");
  }
  TensorNames with_effect = constants;
  with_effect["n"] = "bumped:0";
  Must(
      Serve(WriteSavedModel(folder_, graph, {{"pure", {}, constants}, {"bump", {}, with_effect}})));
  for (const char* signature : {"pure", "bump"}) {
    for (int i = 0; i < constants.size(); ++i) {
      const auto response = Must(Predict(signature, Str("output_filter: 'k", i, "'")));
      ASSERT_EQ(response.outputs_size(), 1);
      EXPECT_EQ(response.outputs(0).value().float_val(0), i);
    }
  }
  EXPECT_EQ(FirstOutput("bump", "output_filter: 'n'"), 1);
}

TEST_F(PredictionServiceTest, AVersionIsBrokenWhereItsDefaultSignatureCannotRun) {
  constexpr char kGraph[] = R"(
    fine = float32[]{5}
    empty = VarHandleOp(dtype=float32, shape=[], shared_name='empty')
    unset = ReadVariableOp(empty, dtype=float32))";
  const auto write = [&](const char* usual, const char* other) {
    return WriteSavedModel(
        folder_, kGraph, {{"serving_default", {}, {{"y", usual}}}, {"other", {}, {{"y", other}}}});
  };
  EXPECT_TRUE(FailsWith(Serve(write("absent:0", "fine:0")), StatusCode::kNotFound, "absent"));
  EXPECT_TRUE(
      FailsWith(Serve(write("unset:0", "fine:0")), StatusCode::kFailedPrecondition, "empty"));
  Must(Serve(write("fine:0", "absent:0")));
  EXPECT_EQ(FirstOutput(""), 5);
  EXPECT_TRUE(FailsWith(Predict("other", "").status(), StatusCode::kNotFound, "absent"));
  EXPECT_NE(log_.find("without signature 'other'"), std::string::npos) << log_;
}

TEST_F(PredictionServiceTest, AVersionThatFailsWhereTheLastOneRanDoesNotReplaceIt) {
  const auto write = [&](const char* version, const char* limit) {
    return WriteSavedModel(JoinPath(folder_, version),
                           Str(R"(
      x = Placeholder(dtype=float32, shape=[1])
      limit = float32[]{)",
                               limit, R"(}
      is_above = Greater(x, limit)
      zero = int32[]{0}
      all_above = All(is_above, zero)
      check = Assert(all_above, x)
      y = Identity(x, ^check))"),
                           {{"serving_default", {{"x", "x:0"}}, {{"y", "y:0"}}}});
  };
  const auto version_that_answers = [&] {
    while (model_->Poll()) continue;
    return Must(Predict("", Input("x", "dtype: DT_FLOAT float_val: 2e6", {1})))
        .model_spec()
        .version()
        .value();
  };
  write("1", "1e6");  // Which a client can meet, and generated inputs do not.
  Must(Serve(folder_));
  EXPECT_NE(log_.find("is not warm"), std::string::npos) << log_;
  write("2", "1e6");
  EXPECT_EQ(version_that_answers(), 2);
  write("3", "-1e6");
  EXPECT_EQ(version_that_answers(), 3);
  write("4", "1e30");
  EXPECT_EQ(version_that_answers(), 3);
}

}  // namespace
}  // namespace grapnel

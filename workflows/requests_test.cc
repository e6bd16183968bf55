#include "base/readable_files.h"
#include "formats/files.h"
#include "formats/npy.h"
#include "grappler/request_set.h"
#include "tests/expect.h"
#include "tests/graph_text.h"
#include "tests/records.h"
#include "workflows/compare.h"
#include "workflows/run.h"
#include "workflows/simulate.h"
#include "workflows/written_model.h"

namespace grapnel::workflows {
namespace {

using absl::StatusCode;
using Strings = std::vector<std::string>;

std::string FileOf(const Strings& records) {
  const std::string path = JoinPath(TestFolder(), "r");
  Must(WriteFileAtomically(path, RecordsOf(records)));
  return path;
}

ModelSource ModelFrom(absl::string_view text) {
  return {.loaded = std::make_shared<const Model>(ParseModule(text))};
}

Scenario Negation(const char* shape, const Strings& records) {
  return {.model = ModelFrom(Str("x = Placeholder(dtype=float32", shape, ")\ny = Neg(x)")),
          .step = {.data = FileOf(records)}};
}

std::string Example(absl::string_view x) { return ExampleOf({{"x", ParseTensor(x)}}); }
std::string Log(absl::string_view x) { return PredictLogOf({{"x", ParseTensor(x)}}); }

StatusOr<Subject> Load(const Scenario& scenario) { return Must(Setup::Create(scenario)).Load(); }

// The last request's first feed, or the error.
std::string LastFeed(const Scenario& scenario) {
  const StatusOr<Subject> subject = Load(scenario);
  if (!subject.ok()) return std::string(subject.status().message());
  const RequestSet& requests = *subject->built.item.requests;
  const auto values = requests.Values(requests.size() - 1);
  return values.ok() ? values->front().ToString() : std::string(values.status().message());
}

testing::AssertionResult Says(const std::string& text, absl::string_view part) {
  return testing::AssertionResult(text.find(std::string(part)) != text.npos) << text;
}

TEST(Requests, FeaturesTakeTheInputsShape) {
  const std::string six = Example("int64[6]{1}");
  EXPECT_EQ(LastFeed(Negation(", shape=[?,?]", {six})), "float32[1,6]");
  EXPECT_EQ(LastFeed(Negation(", shape=[?,?,3]", {six})), "float32[1,2,3]");
  EXPECT_EQ(LastFeed(Negation(", shape=[2,3]", {six})), "float32[2,3]");
  EXPECT_EQ(LastFeed(Negation(", shape=[?]", {six})), "float32[6]");
  EXPECT_EQ(LastFeed(Negation("", {six})), "float32[1,6]");
  EXPECT_EQ(LastFeed(Negation(", shape=[]", {Example("float32[1]{1}")})), "float32[]");
  EXPECT_TRUE(Says(LastFeed(Negation(", shape=[?,3]", {Example("float32[3]{1}"), six})),
                   "r, record 2: input 'x': takes the shape [?,3], not 1 record of 6 values"));

  const std::string sequence = ExampleOf({}, {{"x", ParseTensor("float32[3,2]{1}")}});
  EXPECT_EQ(LastFeed(Negation(", shape=[?,?,?]", {sequence})), "float32[1,3,2]");
  EXPECT_EQ(LastFeed(Negation(", shape=[?,2]", {sequence})), "float32[3,2]");

  Scenario image = Negation(", shape=[?,?,?,1]", {six});
  EXPECT_TRUE(Says(LastFeed(image), "give its sizes with `shapes"));
  image.step.shapes = {{"x", {1, 2, 3, 1}}};
  EXPECT_EQ(LastFeed(image), "float32[1,2,3,1]");
}

TEST(Requests, BatchJoinsExamplesAndNothingElse) {
  const std::string pair = Example("float32[2]{1}");
  Scenario scenario = Negation(", shape=[?,?]", Strings(7, pair));
  scenario.step.batch = 3;
  EXPECT_EQ(LastFeed(scenario), "float32[3,2]");
  EXPECT_TRUE(Says(Must(Load(scenario)).built.assumptions[1], "The last 1 of its 7 records"));
  scenario.step.data = FileOf({pair, Example("float32[1]{1}"), Example("float32[3]{1}")});
  EXPECT_TRUE(Says(LastFeed(scenario), "record 1 to 3: input 'x': records that hold 2 and 1"));
  scenario.step.data = FileOf({Log("float32[1,2]{1}")});
  EXPECT_TRUE(Says(LastFeed(scenario), "run at their own shapes"));
}

TEST(Requests, WrongNamesListTheRightOnes) {
  const Tensor one = ParseTensor("float32[1]{1}");
  EXPECT_TRUE(Says(LastFeed(Negation("", {PredictLogOf({{"x", one}, {"y", one}})})),
                   "record 1: 'y' is not an input; the step takes 'x'"));
  EXPECT_TRUE(Says(LastFeed(Negation("", {ExampleOf({{"z", one}})})),
                   "the features are 'z', and the step takes 'x'"));
  EXPECT_TRUE(Says(LastFeed(Negation("", {Log("float32[1]{1}"), PredictLogOf({{"z", one}})})),
                   "record 2: gives 'z', where the first request gives 'x'"));
}

TEST(Requests, OtherInputsHoldForAll) {
  Scenario scenario{.model = ModelFrom(R"(
                      x = Placeholder(dtype=float32, shape=[?])
                      k = Placeholder(dtype=float32, shape=[?])
                      y = Mul(x, k))"),
                    .step = {.data = FileOf({Log("float32[1]{1}"), Log("float32[2]{3, 4}")})}};
  EXPECT_TRUE(Says(LastFeed(scenario), "which the input 'k' was generated for"));
  scenario.step.inputs = {{"k", ParseTensor("float32[1]{10}")}};
  const RunResult result = Must(workflows::Run({scenario, TestFolder()}));
  ASSERT_EQ(result.written.size(), 2);
  EXPECT_TRUE(
      Near(Must(ReadNpy(result.written[1].outputs[0].file)), ParseTensor("float32[2]{30, 40}")));
}

TEST(Requests, AFailedRunWritesNothing) {
  const std::string out = TestFolder();
  const Strings logs = {Log("float32[1]{1}"), Log("float32[1]{2}"), Log("float32[1,1]{3}")};
  EXPECT_TRUE(FailsWith(workflows::Run({Negation(", shape=[?]", logs), out}).status(),
                        StatusCode::kInvalidArgument, "r, record 3: input 'x'"));
  EXPECT_EQ(Must(ListFolder(out)), Strings());
}

TEST(Requests, AreNotOverwritten) {
  const Scenario scenario = Negation("", {Log("float32[1]{1}")});
  EXPECT_TRUE(FailsWith(workflows::Measure({scenario, {.trace = scenario.step.data}}).status(),
                        StatusCode::kInvalidArgument, "would replace the input"));
}

TEST(Requests, AbNamesTheWorst) {
  Strings logs(40, Log("float32[1,2]{1, 2}"));
  logs[9] = Log("float32[2,2]{1, 2, 3, -1}");
  logs[30] = Log("float32[1,2]{-4, 3}");
  AbTestRequest request{Negation(", shape=[?,2]", logs), ModelFrom(R"(
      x = Placeholder(dtype=float32, shape=[?,2])
      size = Abs(x)
      y = Neg(size))")};
  request.scenario.timing.steps = 2;
  const Comparison outputs = Must(AbTest(request)).test.outputs;
  EXPECT_TRUE(Says(outputs.difference, "r, record 10)"));
  EXPECT_EQ(outputs.accuracy->compared, 40);
  EXPECT_EQ(outputs.accuracy->worst().index, 30);
  EXPECT_DOUBLE_EQ(outputs.accuracy->worst().relative_error, 8.0 / 5);
  EXPECT_DOUBLE_EQ(*outputs.accuracy->least_cosine(), -7.0 / 25);
  EXPECT_DOUBLE_EQ(*outputs.accuracy->top1_agreement(), 40.0 / 41);
}

TEST(Requests, ASimulationIsOfTheMedianAndHoldsTheLargest) {
  Scenario scenario = Negation(
      ", shape=[?]", {Log("float32[10]{1}"), Log("float32[900000]{1}"), Log("float32[50000]{1}")});
  const SimulateResult result = Must(Simulate({scenario}));
  EXPECT_GE(result.measurement.peak_memory_bytes, 900000 * 4);
  scenario.step = {.batch = 50000};
  EXPECT_EQ(result.measurement.step_micros.estimate,
            Must(Simulate({scenario})).measurement.step_micros.estimate);
}

// A SavedModel that reads the file that it is fed, with these warm-up records.
std::string ReaderWith(const Strings& warmup) {
  const Model model(
      ParseModule("path = Placeholder(dtype=string, shape=[])\ntext = ReadFile(path)"));
  const std::string folder = JoinPath(TestFolder(), "model");
  Must(SaveModel(model, model.module, folder, {{"path:0"}, {"text:0"}}));
  Must(WriteFileAtomically(JoinPath(folder, "assets.extra/tf_serving_warmup_requests"),
                           RecordsOf(warmup)));
  return folder;
}

TEST(Requests, OpenNoFile) {
  const std::string secret = JoinPath(TestFolder(), "secret");
  Must(WriteFileAtomically(secret, "hidden"));
  const std::string log = PredictLogOf({{"path", Tensor::Scalar(secret)}});
  Scenario scenario{.model = {ReaderWith({log})}};
  for (const std::string& data : {std::string(), FileOf({log})}) {
    scenario.step.data = data;
    EXPECT_TRUE(FailsWith(workflows::Run({scenario}).status(), StatusCode::kPermissionDenied,
                          "allow_file_reads"));
    // Nor for a written model, which is handed the original's feeds.
    const Subject subject = Must(Load(scenario));
    const Subject written = Must(LoadWithStepOf(
        subject, WithStepOf(subject, scenario.model, Must(Setup::Create(scenario)))));
    EXPECT_EQ(written.built.item.feeds[0].value.values<std::string>()[0], secret);
    EXPECT_FALSE(written.built.item.module.readable_files->Contains(secret));
  }
  scenario.step.allow_file_reads = true;
  EXPECT_EQ(Must(workflows::Run({scenario})).outputs[0].value.values<std::string>()[0], "hidden");
}

TEST(Requests, WarmupIsOnlyADefault) {
  const std::string log = PredictLogOf({{"path", Tensor::Scalar(std::string("a"))}});
  const Scenario scenario{.model = {ReaderWith({log, log})}};
  EXPECT_EQ(Must(Load(scenario)).built.item.requests->size(), 2);
  EXPECT_FALSE(Must(Load({scenario.model, {.data = "none"}})).built.item.requests);
  EXPECT_FALSE(Must(Load({scenario.model, {.shapes = {{"path", {}}}}})).built.item.requests);

  const BuiltItem broken = Must(Load({.model = {ReaderWith({log, Log("float32[]{1}")})}})).built;
  EXPECT_FALSE(broken.item.requests);
  EXPECT_TRUE(Says(broken.assumptions[0], "tf_serving_warmup_requests, record 2: gives 'x'"));
}

}  // namespace
}  // namespace grapnel::workflows

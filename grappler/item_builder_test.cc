#include "grappler/item_builder.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "formats/image.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

using absl::StatusCode;
using Names = std::vector<std::string>;

GrapplerItem Build(const Model& model, const ItemRequest& request = {}) {
  return Must(BuildItem(model, request)).item;
}

// Invalid where it is not fed.
Tensor FeedOf(const Feeds& feeds, absl::string_view name) {
  const auto found = std::ranges::find(feeds, name, &Feed::name);
  return found == feeds.end() ? Tensor() : found->value;
}

Names InitTargets(const GrapplerItem& item) {
  Names targets;
  for (const InitStep& step : item.init) targets.push_back(step.target);
  return targets;
}

Model Dense() {
  return Model(ParseModule(R"(
    x = Placeholder(dtype=float32, shape=[?,2])
    ids = Placeholder(dtype=int32, shape=[?])
    w = float32[2,3]{1}
    y = MatMul(x, w)
  )"));
}

// `b` starts as a copy of `a`, and the step reads only `b`.
Model WithVariables() {
  return Model(ParseModule(R"(
    one = float32[]{1}
    a = VariableV2(dtype=float32, shape=[])
    b = VariableV2(dtype=float32, shape=[])
    unused = VariableV2(dtype=float32, shape=[])
    set_b = Assign(b, a)
    set_a = Assign(a, one)
    set_unused = Assign(unused, one)
    init = NoOp(^set_a, ^set_b, ^set_unused)
    file = string[]{'model'}
    restore = NoOp(^set_b)
    x = Placeholder(dtype=float32, shape=[])
    y = Mul(x, b)
  )"));
}

TEST(BuildItem, ConvertsInputsThatKeepTheirMeaning) {
  const GrapplerItem item = Build(Dense(), {.inputs = {{"x", ParseTensor("float64[1,2]{0.1}")},
                                                       {"ids:0", ParseTensor("int64[1]{7}")}}});
  EXPECT_TRUE(Near(FeedOf(item.feeds, "x:0"), ParseTensor("float32[1,2]{0.1}"), 0));
  EXPECT_TRUE(Near(FeedOf(item.feeds, "ids:0"), ParseTensor("int32[1]{7}")));
}

TEST(BuildItem, NamesWhatIsWrongWithARequest) {
  const Tensor row = ParseTensor("float32[1,2]{1}");
  const std::tuple<ItemRequest, StatusCode, const char*> cases[] = {
      {{.inputs = {{"x", ParseTensor("float32[1,3]{1}")}}},
       StatusCode::kInvalidArgument,
       "input 'x': takes the shape [?,2], not [1,3]"},
      {{.inputs = {{"ids", ParseTensor("float32[1]{0.5}")}}},
       StatusCode::kInvalidArgument,
       "cannot hold the float32 value 0.5"},
      {{.inputs = {{"x", ParseTensor("string[1,2]{'a'}")}}},
       StatusCode::kInvalidArgument,
       "takes float32, not string"},
      {{.inputs = {{"x", row}, {"x:0", row}}}, StatusCode::kInvalidArgument, "given twice"},
      {{.inputs = {{"absent", row}}}, StatusCode::kNotFound, "input 'absent'"},
      {{.shapes = {{"x", {2}}}}, StatusCode::kInvalidArgument, "input 'x': takes the shape"},
      {{.fetches = {"absent"}}, StatusCode::kNotFound, "fetch 'absent'"},
      {{.fetches = {"y:1"}}, StatusCode::kInvalidArgument, "'y:1' does not exist"},
      {{.inits = {"absent"}}, StatusCode::kNotFound, "init op 'absent'"},
      {{.signature = "absent"}, StatusCode::kNotFound, "no signature 'absent'"},
  };
  for (const auto& [request, code, text] : cases) {
    EXPECT_TRUE(FailsWith(BuildItem(Dense(), request).status(), code, text));
  }
}

TEST(BuildItem, FollowsTheSignatureAndTakesItsKeys) {
  Model model = Dense();
  model.signatures["serving_default"] = {{{"features", "x:0"}}, {{"scores", "y:0"}}};
  EXPECT_EQ(Build(model).fetches, Names{"y:0"});
  const BuiltItem built =
      Must(BuildItem(model, {.shapes = {{"features", {5, 2}}}, .fetches = {"scores"}}));
  EXPECT_EQ(built.item.fetches, Names{"y:0"});
  EXPECT_EQ(built.fetch_labels, Names{"scores"});
  EXPECT_EQ(built.item.keep_feedable, Names{"x:0"});
  EXPECT_EQ(built.assumptions,
            Names{"Input 'features' is float32[5,2] with random values in [0, 1)."});
}

TEST(BuildItem, GeneratesSeededValuesThatTheReadersAccept) {
  const Model model(ParseModule(R"(
    tokens = Placeholder(dtype=int32, shape=[?,50])
    seq_len = Placeholder(dtype=int32, shape=[?])
    keep_prob = Placeholder(dtype=float32)
    is_training = Placeholder(dtype=bool)
    rows = PartitionedCall(tokens, f=Embed, Tout=[float32])
    y = IdentityN(rows, seq_len, keep_prob, is_training)
    function Embed(ids: int32) -> (found) {
      table = float32[7,2]{1}
      axis = int32[]{0}
      found = GatherV2(table, ids, axis)
    }
  )"));
  const Feeds feeds = Build(model, {.batch = 4}).feeds;
  const Tensor tokens = FeedOf(feeds, "tokens:0");
  ASSERT_EQ(tokens.shape(), (Shape{4, 50}));
  EXPECT_EQ(std::ranges::min(tokens.ToInts()), 0);
  EXPECT_EQ(std::ranges::max(tokens.ToInts()), 6);
  EXPECT_TRUE(Near(FeedOf(feeds, "seq_len:0"), ParseTensor("int32[4]{50}")));
  EXPECT_TRUE(Near(FeedOf(feeds, "keep_prob:0"), ParseTensor("float32[]{1}")));
  EXPECT_TRUE(Near(FeedOf(feeds, "is_training:0"), ParseTensor("bool[]{false}")));
  EXPECT_TRUE(Near(FeedOf(Build(model, {.batch = 4}).feeds, "tokens:0"), tokens));
  EXPECT_FALSE(Near(FeedOf(Build(model, {.batch = 4, .seed = 1}).feeds, "tokens:0"), tokens));
}

TEST(BuildItem, GuessesOpenShapesFromTheReaders) {
  const Model model(ParseModule(R"(
    x = Placeholder(dtype=float32)
    w = float32[5,3]{1}
    y = MatMul(x, w)
    image = Placeholder(dtype=float32, shape=[?,?,?,1])
    mask = float32[28,28,1]{1}
    z = Mul(image, mask)
  )"));
  const Feeds feeds = Build(model, {.batch = 2}).feeds;
  EXPECT_EQ(FeedOf(feeds, "x:0").shape(), (Shape{2, 5}));
  EXPECT_EQ(FeedOf(feeds, "image:0").shape(), (Shape{2, 28, 28, 1}));
}

TEST(BuildItem, FindsABatchSizeThatIsBuiltIn) {
  const Model model(ParseModule(R"(
    x = Placeholder(dtype=float32, shape=[?,2])
    w = float32[3,10]{1}
    y = MatMul(w, x)
  )"));
  EXPECT_EQ(FeedOf(Build(model).feeds, "x:0").shape(), (Shape{10, 2}));
}

TEST(BuildItem, FindsBatchSizesThatMustDiffer) {
  const Model model(ParseModule(R"(
    a = Placeholder(dtype=float32, shape=[?,2])
    b = Placeholder(dtype=float32, shape=[?,2])
    axis = int32[]{0}
    both = ConcatV2(a, b, axis)
    w = float32[3,37]{1}
    y = MatMul(w, both)
  )"));
  const Feeds feeds = Build(model).feeds;
  EXPECT_EQ(FeedOf(feeds, "a:0").dim(0) + FeedOf(feeds, "b:0").dim(0), 37);
}

TEST(BuildItem, GeneratesNoZeroAsADivisor) {
  const Model model(ParseModule(R"(
    a = Placeholder(dtype=int32, shape=[99])
    b = Placeholder(dtype=int32, shape=[99])
    y = FloorMod(a, b)
  )"));
  EXPECT_EQ(std::ranges::min(FeedOf(Build(model).feeds, "b:0").ToInts()), 1);
}

TEST(BuildItem, DecodesTheImagesThatItHasAndGeneratesOthers) {
  const auto decoding = [](const char* nodes) {
    return Model(
        ParseModule(Str(nodes, "\nimage = DecodeJpeg(file, channels=3)\ny = Invert(image)")));
  };
  EXPECT_TRUE(Build(decoding("file = string[]{'sample'}")).feeds.empty());
  const Model open = decoding("file = Placeholder(dtype=string, shape=[])");
  EXPECT_EQ(Build(open, {.inputs = {{"file", ParseTensor("string[]{'given'}")}}}).feeds.size(), 1);
  EXPECT_EQ(FeedOf(Build(open).feeds, "image:0").shape(), (Shape{224, 224, 3}));
  const Model branching = decoding(R"(
    x = Placeholder(dtype=string, shape=[])
    no = bool[]{false}
    file = Switch(x, no))");
  const Tensor file = FeedOf(Build(branching, {.fetches = {"y"}}).feeds, "x:0");
  EXPECT_EQ(Must(JpegShape(file.values<std::string>().at(0))), (Shape{224, 224, 3}));
}

TEST(BuildItem, FeedsWhatDatasetsReadersAndCallbacksWouldGive) {
  for (const char* source :
       {"it = AnonymousIterator(output_types=[string], output_shapes=[[]])\n"
        "x = IteratorGetNext(it, output_types=[string], output_shapes=[[]])",
        "r = TFRecordReaderV2()\nq = FIFOQueueV2(component_types=[string])\nx = ReaderReadV2(r, q)",
        "one = int32[]{1}\nx = PyFunc(one, token='f', Tout=[string])"}) {
    const Model model(ParseModule(Str(source, "\ny = StringLength(x)")));
    const BuiltItem built = Must(BuildItem(model, {.fetches = {"y"}}));
    EXPECT_TRUE(FeedOf(built.item.feeds, "x:0").valid()) << source;
    EXPECT_TRUE(absl::StrContains(built.assumptions.at(0), "input pipeline cannot run")) << source;
  }
}

TEST(BuildItem, GivesLabelsTheShapeOfThePrediction) {
  const Model model(ParseModule(R"(
    x = Placeholder(dtype=float32, shape=[1,?,?,1])
    labels = Placeholder(dtype=float32, shape=[1,?,?,1])
    axis = int32[]{1}
    prediction = ConcatV2(x, x, axis)
    loss = SquaredDifference(prediction, labels)
  )"));
  EXPECT_EQ(FeedOf(Build(model).feeds, "labels:0").shape(), (Shape{1, 448, 224, 1}));
}

TEST(BuildItem, InitializesOnlyWhatTheStepReadsInOrder) {
  const GrapplerItem item = Build(WithVariables());
  EXPECT_EQ(item.fetches, Names{"y:0"});
  EXPECT_EQ(InitTargets(item), (Names{"set_a", "set_b"}));
  EXPECT_EQ(InitTargets(Build(WithVariables(), {.inits = {"init"}})), Names{"init"});
}

TEST(BuildItem, RestoresInsteadOfInitializing) {
  Model model = WithVariables();
  model.module.graph.AddControl(model.module.graph.Find("restore"),
                                model.module.graph.Find("file"));
  model.saver = {"file:0", "file:0", "restore"};
  model.checkpoint = "run/model-7";
  const GrapplerItem item = Build(model);
  ASSERT_EQ(InitTargets(item), Names{"restore"});
  EXPECT_TRUE(Near(FeedOf(item.init[0].feeds, "file:0"), Tensor::Scalar(model.checkpoint)));
}

TEST(BuildItem, ForRewritingKeepsInitializersAndGeneratesNothing) {
  const GrapplerItem item = Build(WithVariables(), {.generate_values = false});
  ASSERT_EQ(item.feeds.size(), 1);
  EXPECT_FALSE(item.feeds[0].value.valid());
  EXPECT_EQ(std::ranges::count(item.keep, "init"), 1);
}

TEST(BuildItem, StartsQueueRunnersOrFeedsTheirOutputs) {
  const auto with_source = [](const char* source) {
    Model model(ParseModule(Str("source = ", source, R"(
      queue = FIFOQueueV2(component_types=[float32], shapes=[[3]])
      put = QueueEnqueueV2(queue, source)
      get = QueueDequeueV2(queue, component_types=[float32])
      y = Neg(get)
    )")));
    model.queue_runners = {{"queue", {"put"}}};
    return model;
  };
  const GrapplerItem running = Build(with_source("float32[3]{1}"));
  EXPECT_EQ(running.queue_runners.size(), 1);
  EXPECT_TRUE(running.feeds.empty());

  const BuiltItem fed = Must(BuildItem(with_source("Placeholder(dtype=float32)"), {}));
  EXPECT_TRUE(fed.item.queue_runners.empty());
  EXPECT_EQ(FeedOf(fed.item.feeds, "get:0").shape(), Shape{3});
  EXPECT_TRUE(absl::StrContains(fed.assumptions.at(1), "input pipeline cannot run"));
}

}  // namespace
}  // namespace grapnel

#include <algorithm>

#include "absl/strings/match.h"
#include "formats/example.h"
#include "grappler/item_builder.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

using absl::StatusCode;
using Names = std::vector<std::string>;

BuiltItem Built(absl::string_view text, const ItemRequest& request = {}) {
  return Must(BuildItem(Model(ParseModule(text)), request));
}

Tensor Fed(const BuiltItem& built, const char* node) {
  const auto found = std::ranges::find(built.item.feeds, Str(node, ":0"), &Feed::name);
  return found == built.item.feeds.end() ? Tensor() : found->value;
}

bool Says(const BuiltItem& built, const char* text) {
  return std::ranges::any_of(
      built.assumptions, [&](const std::string& line) { return absl::StrContains(line, text); });
}

constexpr char kCache[] = R"(
  past = Placeholder(dtype=float32, shape=[1,?,?])
  token = Placeholder(dtype=float32, shape=[?,1])
  mask = Placeholder(dtype=float32, shape=[?,?])
  cached = Squeeze(past, squeeze_dims=[0])
  axis = int32[]{1}
  all = ConcatV2(cached, token, axis)
  y = Mul(all, mask)
)";

TEST(ExampleFeeds, TieABatchOnAnyAxisAndLengthenAMask) {
  const BuiltItem built = Built(kCache, {.batch = 8, .length = 5});
  EXPECT_EQ(Fed(built, "past").shape(), (Shape{1, 8, 5}));
  EXPECT_EQ(Fed(built, "mask").shape(), (Shape{8, 6}));
  EXPECT_EQ(built.batch, 8);
  EXPECT_EQ(built.length, 5);
  EXPECT_EQ(Fed(Built(kCache), "past").shape(), (Shape{1, 1, 16}));
}

TEST(ExampleFeeds, FollowTheSizesThatAreGiven) {
  EXPECT_EQ(Fed(Built(kCache, {.shapes = {{"past", {1, 3, 40}}}}), "mask").shape(), (Shape{3, 41}));
  EXPECT_EQ(Fed(Built(kCache, {.shapes = {{"mask", {3, 41}}}}), "past").shape(), (Shape{1, 3, 40}));
  EXPECT_EQ(
      Fed(Built(kCache, {.shapes = {{"mask", {kUnknownDim, 41}}}, .batch = 2}), "past").shape(),
      (Shape{1, 2, 40}));
}

TEST(ExampleFeeds, FitNestedRowSplitsToTheirValues) {
  const BuiltItem built = Built(R"(
    x = Placeholder(dtype=float32, shape=[?,4])
    x_1 = Placeholder(dtype=int64, shape=[?])
    x_2 = Placeholder(dtype=int64, shape=[?])
    y = RaggedTensorToSparse(x_1, x_2, x)
  )",
                                {.batch = 2, .length = 3});
  EXPECT_EQ(Fed(built, "x").shape(), (Shape{18, 4}));
  EXPECT_EQ(Fed(built, "x_1").ToInts(), (Dims{0, 3, 6}));
  EXPECT_EQ(Fed(built, "x_2").ToInts(), (Dims{0, 3, 6, 9, 12, 15, 18}));
  EXPECT_EQ(built.batch, 2);
}

TEST(ExampleFeeds, LeaveNumberedInputsAloneThatAreNoSplits) {
  const BuiltItem built = Built(R"(
    x = Placeholder(dtype=int64, shape=[?])
    x_1 = Placeholder(dtype=int64, shape=[?])
    y = AddV2(x, x_1)
  )",
                                {.batch = 2});
  EXPECT_EQ(Fed(built, "x_1").shape(), Shape{2});
}

TEST(ExampleFeeds, SpreadSparseIndicesWithinTheDenseShape) {
  const BuiltItem built = Built(R"(
    x = Placeholder(dtype=int64, shape=[?,2])
    x_1 = Placeholder(dtype=float32, shape=[?])
    x_2 = Placeholder(dtype=int64, shape=[2])
    w = float32[10,3]{1}
    y = SparseTensorDenseMatMul(x, x_1, x_2, w)
  )",
                                {.batch = 2, .length = 2});
  EXPECT_EQ(Fed(built, "x").ToInts(), (Dims{0, 0, 0, 5, 1, 0, 1, 5}));
  EXPECT_EQ(Fed(built, "x_1").shape(), Shape{4});
  EXPECT_EQ(Fed(built, "x_2").ToInts(), (Dims{2, 10}));
}

TEST(ExampleFeeds, FollowIndicesThatAreWrappedAround) {
  const BuiltItem built = Built(R"(
    ids = Placeholder(dtype=int32, shape=[500])
    zero = int32[]{0}
    size = int32[]{7}
    is_negative = Less(ids, zero)
    wrapped = AddV2(ids, size)
    chosen = SelectV2(is_negative, wrapped, ids)
    table = float32[7,2]{1}
    y = GatherV2(table, chosen, zero)
  )");
  EXPECT_EQ(std::ranges::max(Fed(built, "ids").ToInts()), 6);
}

TEST(ExampleFeeds, ChooseAmongATablesKeys) {
  const BuiltItem built = Built(R"(
    table = HashTableV2(key_dtype=int64, value_dtype=int64)
    keys = int64[2]{70, 90}
    fill = LookupTableImportV2(table, keys, keys)
    x = Placeholder(dtype=int64, shape=[99])
    none = int64[]{-1}
    y = LookupTableFindV2(table, x, none)
  )");
  const Dims keys = Fed(built, "x").ToInts();
  EXPECT_EQ(std::ranges::count(keys, 70) + std::ranges::count(keys, 90), 99);
  EXPECT_GT(std::ranges::count(keys, 70) * std::ranges::count(keys, 90), 0);
}

TEST(ExampleFeeds, GiveASequenceExampleSteps) {
  const BuiltItem built = Built(R"(
    x = Placeholder(dtype=string, shape=[?])
    none = string[0]{}
    y = ParseSequenceExample(x, none, Tcontext_dense=[], Nfeature_list_dense=1, feature_list_dense_keys=['f'], feature_list_dense_types=[float32], feature_list_dense_shapes=[[4]], feature_list_dense_missing_assumed_empty=[], context_sparse_keys=[], context_dense_keys=[], feature_list_sparse_keys=[])
  )",
                                {.length = 5});
  const Tensor records = Fed(built, "x");
  const auto lists =
      Must(ReadFeatures(records.values<std::string>()[0], ExamplePart::kFeatureLists));
  ASSERT_EQ(lists.size(), 1);
  EXPECT_EQ(Must(ReadFeatureList(lists[0].second)).size(), 5);
}

TEST(ExampleFeeds, MakeAShapelessPredicateAScalar) {
  const BuiltItem built = Built(R"(
    phase = Placeholder(dtype=bool)
    x = Placeholder(dtype=float32)
    branch = Switch(x, phase)
    scale = float32[5]{2}
    scaled = Mul(branch, scale)
    w = float32[5,3]{1}
    y = MatMul(scaled, w)
  )",
                                {.fetches = {"y"}});
  EXPECT_EQ(Fed(built, "phase").ToString(1), "bool[]{0}");
  EXPECT_EQ(Fed(built, "x").shape(), (Shape{1, 5}));
}

TEST(ExampleFeeds, NameWhatHasNoEffect) {
  constexpr char kFixed[] = R"(
    x = Placeholder(dtype=float32, shape=[])
    unread = Placeholder(dtype=float32, shape=[])
    y = Neg(x)
  )";
  const BuiltItem built = Built(
      kFixed, {.inputs = {{"unread", Tensor::Scalar(1.f)}}, .batch = 8, .length = 8, .seed = 8});
  for (const char* name : {"`batch`", "`length`", "`seed`", "'unread:0'"}) {
    EXPECT_TRUE(Says(built, Str(name, " has no effect").c_str())) << name;
  }
  EXPECT_FALSE(Says(Built(kCache, {.batch = 8, .length = 8, .seed = 8}), "no effect"));
}

TEST(ExampleFeeds, LeaveAHandleOpenOnlyWhereNothingRuns) {
  const Model model(
      ParseModule("w = Placeholder(dtype=resource)\ny = ReadVariableOp(w, dtype=float32)"));
  EXPECT_FALSE(BuildItem(model, {}).ok());
  EXPECT_FALSE(Must(BuildItem(model, {.is_run = false})).item.feeds.at(0).value.valid());
}

TEST(StepNames, PreferKeysAndListThem) {
  Model model(ParseModule("x = Placeholder(dtype=float32, shape=[1])\ny = Neg(x)\nz = Abs(y)"));
  model.signatures["serving_default"] = {{{"features", "x:0"}}, {{"y", "z:0"}}};
  const BuiltItem built = Must(BuildItem(model, {}));
  EXPECT_EQ(built.feed_labels, Names{"features"});
  EXPECT_EQ(built.fetch_labels, Names{"y"});
  EXPECT_EQ(Must(BuildItem(model, {.fetches = {"y", "y:0"}})).item.fetches, (Names{"z:0", "y:0"}));
  EXPECT_TRUE(FailsWith(BuildItem(model, {.shapes = {{"image", {1}}}}).status(),
                        StatusCode::kNotFound, "inputs are 'features'"));
  EXPECT_TRUE(FailsWith(BuildItem(model, {.fetches = {"scores"}}).status(), StatusCode::kNotFound,
                        "outputs are 'y'"));
}

}  // namespace
}  // namespace grapnel

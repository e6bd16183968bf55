#include "session/rest/tensor_json.h"

#include <cmath>
#include <cstring>
#include <random>

#include "base/memory_budget.h"
#include "session/rest/json_scalars.h"
#include "tests/expect.h"

namespace grapnel {
namespace {

using enum DType;
using enum absl::StatusCode;

StatusOr<Tensor> Read(const std::string& json, DType dtype) {
  GN_ASSIGN_OR_RETURN(const auto document, JsonDocument::Parse(json));
  return TensorFromJson(document->root(), dtype);
}

testing::AssertionResult Refuses(const std::string& json, DType dtype, const char* text) {
  return FailsWith(Read(json, dtype).status(), kInvalidArgument, text);
}

std::string Write(const Tensor& tensor, const TensorJsonOptions& options = {}) {
  std::string json;
  Must(AppendTensorJson(json, tensor, options));
  return json;
}

std::string Rewrite(const std::string& json, DType dtype) { return Write(Must(Read(json, dtype))); }

TEST(TensorJson, TakesItsShapeFromTheLists) {
  EXPECT_TRUE(Near(Must(Read("[[1, 2, 3],\r\n[4, 5, 6]]", kInt32)),
                   ParseTensor("int32[2,3]{1, 2, 3, 4, 5, 6}"), 0));
  EXPECT_EQ(Must(Read("7", kFloat)).shape(), Shape());
  EXPECT_EQ(Must(Read("[[],[]]", kString)).shape(), Shape({2, 0}));
  for (const char* json : {"7", "[]", "[[],[]]", "[[[1],[2]]]"})
    EXPECT_EQ(Rewrite(json, kUint8), json);
}

TEST(TensorJson, NamesTheElementAtFault) {
  EXPECT_TRUE(Refuses("[[1, 2], [3]]", kFloat, "at [1], a list of 1 does not fit"));
  EXPECT_TRUE(Refuses("[[1, 2], 3]", kFloat, "at [1], the number 3 does not fit"));
  EXPECT_TRUE(Refuses("[[1, 2], [3, [4]]]", kFloat, "at [1,1], a list of 1 does not fit"));
  EXPECT_TRUE(Refuses("[[], [1]]", kFloat, "at [1], a list of 1 does not fit"));
  EXPECT_TRUE(Refuses(R"([[1, 2], ["3", 4]])", kFloat, "at [1,0], the string '3' is not a value"));
  EXPECT_TRUE(Refuses("[1, null]", kFloat, "at [1], null is not a value of type float32"));
  EXPECT_TRUE(Refuses(R"([{"x": [1]}])", kFloat, "an object"));
  EXPECT_TRUE(Refuses("[1]", kBool, "the number 1"));
  EXPECT_TRUE(Refuses("[true]", kInt32, "true"));
  EXPECT_TRUE(Refuses("[1]", kString, "the number 1"));
  EXPECT_TRUE(FailsWith(Read("[1]", kComplex64).status(), kUnimplemented, "complex64"));
}

TEST(TensorJson, KeepsIntegersExact) {
  const char* extremes = "[-9223372036854775808,9223372036854775807,9007199254740993]";
  EXPECT_EQ(Rewrite(extremes, kInt64), extremes);
  EXPECT_EQ(Rewrite("18446744073709551615", kUint64), "18446744073709551615");
  EXPECT_EQ(Rewrite("[3.0, 1e3, -0]", kUint16), "[3,1000,0]");
  for (const char* json : {"9223372036854775808", "9007199254740993.0", "1.5", "NaN", "Infinity"})
    EXPECT_TRUE(Refuses(json, kInt64, "is not a value of type int64")) << json;
  EXPECT_TRUE(Refuses("256", kUint8, "uint8"));
  EXPECT_TRUE(Refuses("-129", kQint8, "qint8"));
  EXPECT_TRUE(Refuses("-1", kUint64, "uint64"));
}

TEST(TensorJson, SpellsFloatsAsFloats) {
  EXPECT_EQ(Rewrite("[1, 0.2, -0.0, 3E-5, 1e+20, 1e-60, NaN, Infinity, -Infinity]", kFloat),
            "[1.0,0.2,-0.0,3e-05,1e+20,0.0,NaN,Infinity,-Infinity]");
  EXPECT_EQ(Rewrite("[0.30000000000000004, 5e-324, 1e-999]", kDouble),
            "[0.30000000000000004,5e-324,0.0]");
  EXPECT_TRUE(Refuses("1e39", kFloat, "float32"));
  EXPECT_TRUE(Refuses("2e308", kDouble, "float64"));
  EXPECT_TRUE(Refuses("70000", kHalf, "float16"));
  for (const char* json : {"NaInf", "NaN.5", "Infinitye3"}) EXPECT_FALSE(Read(json, kFloat).ok());
}

TEST(TensorJson, RoundTripsEveryBitPattern) {
  std::mt19937 random(1);
  for (const DType dtype : {kFloat, kDouble, kHalf, kBfloat16, kInt8, kInt16, kInt32, kInt64,
                            kUint8, kUint16, kUint32, kUint64, kQuint8, kQint32}) {
    Tensor tensor = Must(Tensor::Allocate(dtype, {50, 40}));
    std::generate_n(tensor.mutable_data(), tensor.byte_size(), std::ref(random));
    for (int64_t i = 0; IsFloating(dtype) && i < tensor.size(); ++i) {
      if (std::isnan(tensor.DoubleAt(i)))
        std::memset(tensor.mutable_data() + i * SizeOf(dtype), 0, SizeOf(dtype));
    }
    EXPECT_TRUE(Must(Read(Write(tensor), dtype)).IdenticalTo(tensor)) << NameOf(dtype);
  }
}

TEST(TensorJson, CarriesAnyBytes) {
  const Tensor strings = Tensor::Vector<std::string>(
      {"", "é\"\\\n", std::string("a\0b", 3), "\xff\xfe", "\xed\xa0\x80", "\xf0\x9f\x98\x80"});
  const std::string json = Write(strings);
  EXPECT_EQ(json, R"(["","é\"\\\n","a\u0000b",{"b64":"//4="},{"b64":"7aCA"},"😀"])");
  EXPECT_TRUE(Must(Read(json, kString)).IdenticalTo(strings));
  EXPECT_EQ(Write(Tensor::Scalar<std::string>("hi"), {.strings_as_base64 = true}),
            R"({"b64":"aGk="})");
  EXPECT_EQ(Rewrite(R"(["\ud83d\ude00", {"b64": "aG\nk"}, {"b64": "__4"}])", kString),
            R"(["😀","hi",{"b64":"//4="}])");
  EXPECT_TRUE(Refuses(R"([{"b64": "*"}])", kString, "not base64"));
  EXPECT_EQ(JsonString("\x1b[0m\xc2\x9b"), R"("\u001B[0m\u009b")");
}

TEST(TensorJson, StopsAtTheLimitEvenWithoutElements) {
  std::string json;
  const Tensor empty = Must(Tensor::Allocate(kFloat, {int64_t{1} << 40, 0}));
  EXPECT_TRUE(
      FailsWith(AppendTensorJson(json, empty, {.max_bytes = 100}), kResourceExhausted, "100"));
}

TEST(JsonDocument, SaysWhatIsWrongWithTheText) {
  EXPECT_EQ(Rewrite("\xef\xbb\xbf[1]\r\n", kInt32), "[1]");
  EXPECT_TRUE(Refuses("", kInt32, "empty"));
  EXPECT_TRUE(Refuses("[1,]", kInt32, "at byte 3"));
  EXPECT_TRUE(Refuses("[1] [2]", kInt32, "at byte 4, at '[2]'"));
  EXPECT_TRUE(Refuses(std::string("[1]\0[2]", 7), kInt32, "zero byte"));
  EXPECT_TRUE(Refuses(std::string("\xff\xfe[\0]\0", 6), kInt32, "UTF-16"));
  EXPECT_TRUE(Refuses("\"caf\xe9\"", kString, "not UTF-8"));
  EXPECT_TRUE(Refuses("\"\xf0", kString, "not UTF-8"));
}

TEST(JsonDocument, BoundsDepthAndMemory) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(Must(Read(nested(JsonDocument::kMaxDepth), kFloat)).rank(), JsonDocument::kMaxDepth);
  EXPECT_TRUE(Refuses(nested(JsonDocument::kMaxDepth + 1), kFloat, "nested deeper"));
  EXPECT_TRUE(Refuses(nested(1'000'000), kFloat, "nested deeper"));

  const auto budget = MemoryBudget::Create(1 << 20);
  const MemoryBudget::Scope scope(budget.get());
  // Its first elements imply 2^60 of them.
  std::string lopsided = std::string(60, '[') + "0";
  for (int i = 0; i < 60; ++i) lopsided += ",0]";
  EXPECT_TRUE(Refuses(lopsided, kString, "does not fit"));
  std::string zeros = "[0";
  for (int i = 0; i < 100'000; ++i) zeros += ",0";
  EXPECT_TRUE(FailsWith(Read(zeros + "]", kInt8).status(), kResourceExhausted, "max_memory"));
}

}  // namespace
}  // namespace grapnel

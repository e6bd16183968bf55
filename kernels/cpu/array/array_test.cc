// What the comparison with TensorFlow cannot show of the array, sparse, string and table ops:
// errors, damaged inputs, partly known shapes, large copies and memory.
#include <algorithm>
#include <array>
#include <limits>
#include <map>
#include <random>

#include "base/convert.h"
#include "graph/shape_context.h"
#include "kernels/compute/copy/copy.h"
#include "kernels/cpu/cpu_kernels.h"
#include "kernels/cpu/state/lookup_table.h"
#include "runtime/kernel_evaluator.h"
#include "tests/expect.h"
#include "tests/graph_text.h"

namespace grapnel {
namespace {

struct Call {
  const char* op;
  std::vector<const char*> inputs;
  const char* attrs;
  const char* error;
};

constexpr const char* kMatrix = "float32[2,3]{1, 2, 3, 4, 5, 6}";
constexpr const char* kImage = "float32[1,2,2,1]{1}";
constexpr const char* kEntries = "int64[2,2]{0, 0, 1, 2}";
constexpr const char* kValues = "float32[2]{1, 2}";
constexpr const char* kDenseShape = "int64[2]{2, 3}";
constexpr const char* kWords = "string[2]{'ab', 'c'}";

const Call kBadCalls[] = {
    {"Reshape", {kMatrix, "int32[2]{4, -1}"}, "", "cannot reshape [2,3] to [4,-1]"},
    {"Reshape", {kMatrix, "int64[2]{-1, -1}"}, "", "one -1"},
    {"Squeeze", {kMatrix}, "squeeze_dims=[1]", "cannot squeeze axis 1"},
    {"Fill", {"int64[2]{4611686018427387904, 4}", "float32[]{1}"}, "", "overflows"},
    {"Range", {"int64[]{0}", "int64[]{5}", "int64[]{0}"}, "", "steps of 0"},
    {"OneHot", {"int64[2]{0, 1}", "int32[]{-1}", "float32[]{1}", "float32[]{0}"}, "", "negative"},
    {"Pack", {kMatrix, kValues}, "", "must be equal"},
    {"ConcatV2", {kMatrix, "float32[3,2]{0}", "int32[]{0}"}, "", "cannot concatenate"},
    {"Split", {"int32[]{1}", kMatrix}, "num_split=2", "2 equal parts"},
    {"SplitV", {kMatrix, "int64[2]{1, 1}", "int32[]{1}"}, "num_split=2", "do not add up to 3"},
    {"Slice", {kMatrix, "int64[2]{0, 2}", "int64[2]{1, 2}"}, "", "is outside"},
    {"StridedSlice",
     {kMatrix, "int64[1]{2}", "int64[1]{3}", "int64[1]{1}"},
     "shrink_axis_mask=1",
     "index 2"},
    {"StridedSlice", {kMatrix, "int64[1]{0}", "int64[1]{1}", "int64[1]{0}"}, "", "is zero"},
    {"StridedSliceGrad",
     {"int64[1]{4}", "int64[1]{0}", "int64[1]{3}", "int64[1]{1}", kValues},
     "",
     "the slice has [3]"},
    {"Transpose", {kMatrix, "int32[2]{1, -1}"}, "", "repeats axis 1"},
    {"Tile", {kMatrix, "int64[2]{1, -2}"}, "", "negative"},
    {"BroadcastTo", {kMatrix, "int64[2]{2, 6}"}, "", "cannot broadcast"},
    {"Pad", {kMatrix, "int64[2,2]{0, 1, 1, -1}"}, "", "negative"},
    {"MirrorPad", {kMatrix, "int64[2,2]{2, 0, 1, 1}"}, "mode='REFLECT'", "too large"},
    {"MirrorPadGrad", {kMatrix, "int64[2,2]{0, 0, 1, 1}"}, "mode='REFLECT'", "too large"},
    {"ReverseSequence", {kMatrix, "int64[2]{1, 4}"}, "seq_dim=1", "index 4"},
    {"Roll", {kMatrix, "int64[1]{1}", "int64[1]{2}"}, "", "axis 2"},
    {"SpaceToBatchND", {kImage, "int64[2]{2, 2}", "int64[2,2]{0, 0, 0, 1}"}, "", "equal parts"},
    {"BatchToSpaceND", {kMatrix, "int64[1]{2}", "int64[1,2]{1, 6}"}, "", "cannot take"},
    {"GatherV2", {kMatrix, "int32[2]{0, 3}", "int32[]{1}"}, "", "index 3 is not in [0, 3)"},
    {"Gather", {kMatrix, "int64[]{-1}"}, "", "index -1"},
    {"GatherNd", {kMatrix, "int64[1,2]{1, 3}"}, "", "index [1,3] is outside"},
    {"ScatterNd", {"int64[2,1]{0, 4}", kValues, "int64[1]{4}"}, "", "index [4] is outside"},
    {"TensorScatterAdd", {kMatrix, "int64[1,2]{0, 1}", kValues}, "", "updates must have shape [1]"},
    {"MatrixDiagPartV3", {kMatrix, "int32[2]{-1, 3}", "float32[]{0}"}, "", "no diagonal 3"},
    {"MatrixDiagV3",
     {kValues, "int32[]{1}", "int32[]{2}", "int32[]{2}", "float32[]{0}"},
     "",
     "do not suit"},
    {"MatrixBandPart", {kMatrix, "int64[]{3}", "int64[]{0}"}, "", "wider"},
    {"TopKV2", {kMatrix, "int32[]{4}"}, "", "top 4"},
    {"UniqueV2", {kMatrix, "int64[1]{2}"}, "", "axis 2"},
    {"InvertPermutation", {"int32[2]{1, 1}"}, "", "repeated"},
    {"DynamicPartition", {kMatrix, "int32[2]{0, 2}"}, "num_partitions=2", "index 2"},
    {"DynamicStitch", {"int32[2]{0, -1}", kMatrix}, "N=1, T=float32", "index -1"},
    {"SegmentMean", {"float32[3]{1}", "int64[3]{1, 0, 1}"}, "", "must be sorted"},
    {"UnsortedSegmentSum", {kMatrix, "int64[2]{0, 2}", "int64[]{2}"}, "", "segment 2"},
    {"SparseSegmentMean", {kMatrix, "int64[2]{0, 2}", "int64[2]{0, 1}"}, "", "index 2"},
    {"SparseToDense", {"int64[2]{1, 1}", "int64[1]{3}", kValues, "float32[]{0}"}, "", "repeated"},
    {"SparseReshape", {kEntries, kDenseShape, "int64[2]{4, -1}"}, "", "cannot reshape"},
    {"SparseFillEmptyRows",
     {kEntries, kValues, "int64[2]{1, 3}", "float32[]{0}"},
     "",
     "is outside"},
    {"SparseSlice",
     {kEntries, kValues, kDenseShape, "int64[2]{0, -1}", kDenseShape},
     "",
     "do not suit"},
    {"SparseReduceSum", {kEntries, kValues, kDenseShape, "int32[]{2}"}, "", "axis 2"},
    {"SparseTensorDenseMatMul", {kEntries, kValues, kDenseShape, kMatrix}, "", "cannot multiply"},
    {"DenseToDenseSetOperation",
     {"int32[2,1]{0}", "int32[3,1]{0}"},
     "set_operation='union'",
     "pair up"},
    {"RaggedRange", {"int64[2]{0, 1}", "int64[]{4}", "int64[]{0}"}, "", "steps of 0"},
    {"RaggedTensorToSparse", {"int64[3]{0, 3, 2}", kValues}, "", "must rise"},
    {"RaggedTensorToTensor",
     {"int64[]{-1}", kValues, "float32[]{0}", "int64[2]{0, 3}"},
     "row_partition_types=['ROW_SPLITS']",
     "must rise"},
    {"Substr", {kWords, "int64[]{2}", "int64[]{1}"}, "", "position 2"},
    {"StringToNumber", {kWords}, "", "'ab' is not a valid float32"},
    {"StaticRegexFullMatch", {kWords}, "pattern='('", "is not valid"},
    {"DecodeRaw", {kWords}, "out_type=uint8", "one length"},
    {"DecodeCSV",
     {"string[1]{'1;2'}", "int32[0]{}"},
     "field_delim=';'",
     "record 0: has more than 1"},
    {"ParseSingleExample",
     {"string[]{'ab'}", "int64[0]{}"},
     "num_sparse=0, sparse_keys=[], sparse_types=[], dense_keys=['k'], dense_shapes=[[1]]",
     "not a serialized Example"},
    {"ParseSingleExample",
     {"string[]{''}", "int64[0]{}"},
     "num_sparse=0, sparse_keys=[], sparse_types=[], dense_keys=['k'], dense_shapes=[[1]]",
     "feature 'k': example 0 lacks it"},
};

Node NodeOf(const Call& call, std::vector<Tensor>& inputs) {
  std::string text, arguments;
  for (const char* input : call.inputs) {
    text += Str("x", inputs.size(), " = ", input, "\n");
    arguments += Str(inputs.empty() ? "x" : ", x", inputs.size());
    inputs.push_back(ParseTensor(input));
  }
  const Module module = ParseModule(
      Str(text, "y = ", call.op, "(", arguments, *call.attrs ? ", " : "", call.attrs, ")"));
  return module.graph.node(module.graph.Find("y"));
}

StatusOr<std::vector<Tensor>> Evaluate(const Node& node, const std::vector<Tensor>& inputs) {
  ThreadPool pool(1);
  return KernelEvaluator(CpuKernels(), pool).Evaluate(node, inputs);
}

TEST(ArrayKernels, NameWhatIsWrong) {
  for (const Call& call : kBadCalls) {
    std::vector<Tensor> inputs;
    const Node node = NodeOf(call, inputs);
    EXPECT_TRUE(
        FailsWith(Evaluate(node, inputs).status(), absl::StatusCode::kInvalidArgument, call.error))
        << call.op;
  }
}

// Another shape, or other integers: small ones, and those at which arithmetic overflows.
Tensor Damaged(const Tensor& tensor, std::mt19937& random) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  constexpr int64_t kOdd[] = {0, 0,  1,  1,    1,         2,        2,
                              3, -1, -2, kMax, -kMax - 1, kMax / 2, -2147483648};
  Shape shape = tensor.shape();
  if (!IsInteger(tensor.dtype()) || random() % 4 == 0) {
    shape.resize(random() % 4);
    for (int64_t& dim : shape) dim = random() % 4;
  }
  if (!IsInteger(tensor.dtype())) return Must(Tensor::Zeros(tensor.dtype(), shape));
  Dims values = tensor.ToInts();
  values.resize(NumElements(shape));
  for (int64_t& value : values) value = random() % 2 ? value : kOdd[random() % std::size(kOdd)];
  return Must(Convert(Tensor::Of<int64_t>(shape, values), tensor.dtype()));
}

TEST(ArrayKernels, FailOrSetEveryOutputOnDamagedInputs) {
  std::mt19937 random(1);
  int successes = 0;
  const int64_t limit = MemoryLimit();
  SetMemoryLimit(MemoryInUse() + (1 << 20));  // Some of the inputs ask for gigabytes.
  for (const Call& call : kBadCalls) {
    std::vector<Tensor> original;
    const Node node = NodeOf(call, original);
    for (int trial = 0; trial < 400; ++trial) {
      std::vector<Tensor> inputs = original;
      for (Tensor& input : inputs) input = random() % 2 ? input : Damaged(input, random);
      const StatusOr<std::vector<Tensor>> outputs = Evaluate(node, inputs);
      for (int i = 0; outputs.ok() && i < outputs->size(); ++i) {
        EXPECT_EQ((*outputs)[i].dtype(), node.outputs[i].dtype) << call.op;
      }
      successes += outputs.ok();
    }
  }
  SetMemoryLimit(limit);
  EXPECT_GT(successes, 500);
}

// The shape inferred for the last node, where x is [batch,4,6] and `batch` is the symbol -2.
Dims InferredDims(absl::string_view nodes) {
  const Module module = ParseModule(Str(R"(
    x = Placeholder(dtype=float32)
    zero = int32[]{0}
    first = int32[1]{0}
    second = int32[1]{1}
    shape = Shape(x)
    batch = StridedSlice(shape, first, second, second, shrink_axis_mask=1)
  )",
                                        nodes));
  std::map<NodeId, std::vector<ValueInfo>> values;
  for (NodeId id = 0; id < module.graph.id_limit(); ++id) {
    const Node& node = module.graph.node(id);
    std::vector<const ValueInfo*> inputs;
    for (const Value input : node.inputs) inputs.push_back(&values[input.node][input.port]);
    values[id].resize(node.outputs.size());
    ShapeContext context(node, inputs, absl::MakeSpan(values[id]));
    Must(node.spec->shape(context));
    if (node.name == "x") values[id][0].shape = {-2, 4, 6};
  }
  return values.rbegin()->second[0].shape.dims();
}

TEST(ArrayShapes, KeepSymbolsAndClaimNoMore) {
  const std::pair<const char*, Dims> kCases[] = {
      {"s = int32[2]{-1, 24} \n y = Reshape(x, s)", {-2, 24}},
      {"s = int32[2]{-1, 12} \n y = Reshape(x, s)", {-1, 12}},
      {"n = int32[]{24} \n s = Pack(batch, n) \n y = Reshape(x, s)", {-2, 24}},
      {"n = int32[]{-1} \n s = Pack(n, batch) \n y = Reshape(x, s)", {-1, -1}},
      {"i = int32[2]{2, 0} \n g = GatherV2(shape, i, zero) \n s = ConcatV2(g, second, zero) \n y = "
       "Fill(s, zero)",
       {6, -2, 1}},
      {"u = Unpack(shape, num=3) \n s = Pack(u:1, u) \n y = Fill(s, zero)", {4, -2}},
      {"one = int32[]{1} \n y = Range(zero, batch, one)", {-2}},
      {"y = StridedSlice(x, first, first, second, end_mask=1)", {-2, 4, 6}},
      {"y = StridedSlice(x, second, first, second, end_mask=1)", {-1, 4, 6}},
      {"y = StridedSlice(x, first, second, second)", {-1, 4, 6}},
      {"y = ConcatV2(x, x, zero)", {-1, 4, 6}},
      {"p = int32[3]{2, 0, 1} \n y = Transpose(x, p)", {6, -2, 4}},
  };
  for (const auto& [nodes, dims] : kCases) EXPECT_EQ(InferredDims(nodes), dims) << nodes;
}

TEST(CopyView, MatchesElementByElementOnLargeViews) {
  std::mt19937 random(2);
  ThreadPool pool(3);
  for (int trial = 0; trial < 12; ++trial) {
    const Shape shape{1 + trial % 5, 40 + trial, trial % 2 ? 3 : 37, trial % 3 ? 33 : 130};
    const DType dtype =
        std::array{DType::kFloat, DType::kHalf, DType::kFloat, DType::kDouble}[trial % 4];
    const Tensor from = Must(Convert(RandomFloats(shape, trial), dtype));
    Dims perm{0, 1, 2, 3};
    std::shuffle(perm.begin(), perm.end(), random);
    StridedView view(shape);
    if (trial % 3 == 0) view.Slice(1, 39, 20, -2);
    view.Permute(perm);
    int64_t size = 1;
    for (const StridedView::Axis& axis : view.axes()) size *= axis.size;
    Tensor to = Must(Tensor::Allocate(dtype, {size}));
    CopyView(from, view, to, pool);
    for (int64_t i = 0; i < size; i += 7) {
      int64_t place = view.offset();
      for (int64_t axis = 3, rest = i; axis >= 0; rest /= view.axes()[axis--].size) {
        place += rest % view.axes()[axis].size * view.axes()[axis].stride;
      }
      ASSERT_EQ(to.DoubleAt(i), from.DoubleAt(place)) << "trial " << trial << ", element " << i;
    }
  }
}

TEST(LookupTable, IsFilledOnceUnlessMutable) {
  constexpr auto kPrecondition = absl::StatusCode::kFailedPrecondition;
  LookupTable table({DType::kString, DType::kFloat});
  const Tensor keys = ParseTensor(kWords), values = ParseTensor(kValues);
  ThreadPool pool(1);
  const auto find = [&] { return table.Find(keys, Tensor::Scalar(0.0f), HeapAllocator(), pool); };
  EXPECT_TRUE(FailsWith(find().status(), kPrecondition, "not initialized"));
  EXPECT_TRUE(FailsWith(table.Import(ParseTensor("string[2]{'a'}"), values), kPrecondition,
                        "two different values"));
  Must(table.Import(keys, values));
  EXPECT_TRUE(
      FailsWith(table.Import(keys, ParseTensor("float32[2]{0}")), kPrecondition, "already"));
  EXPECT_TRUE(FailsWith(table.Insert(keys, values), kPrecondition, "cannot be changed"));
  EXPECT_TRUE(Near(Must(find()), values));
}

TEST(LookupTable, CountsItsMemory) {
  LookupTable table({DType::kInt64, DType::kFloat, {}, {1000}, true});
  const Tensor keys = ParseTensor("int64[3]{5, 6, 7}");
  for (int repeat = 0; repeat < 2; ++repeat) {
    Must(table.Insert(keys, RandomFloats({3, 1000}, repeat)));
    EXPECT_NEAR(table.memory_bytes(), 12500, 500);
  }
  Must(table.Remove(keys));
  EXPECT_LT(table.memory_bytes(), 1000);
}

}  // namespace
}  // namespace grapnel

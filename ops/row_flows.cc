// Which ops keep a batch's rows apart. One that is missing here only keeps requests from being
// batched.
#include <initializer_list>

#include "graph/interfaces/row_flow.h"
#include "graph/op_spec.h"

namespace grapnel {

void RegisterRowFlows(OpRegistry& ops) {
  using enum RowFlow::Kind;
  const auto add = [&](std::initializer_list<const char*> names, RowFlow flow) {
    for (const char* name : names) ops.Implement(name, flow);
  };
  add({"ArgMax", "ArgMin", "BiasAdd", "BiasAddV1", "CheckNumerics", "EnsureShape", "MirrorPad"},
      {});
  add({"OneHot", "OnesLike", "Pad", "PadV2", "Print", "SplitV", "Transpose", "Unpack", "ZerosLike"},
      {});
  add({"FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "ParseExample", "ParseExampleV2"}, {});
  add({"AsString", "StaticRegexReplace", "StringLower", "StringToHashBucketFast", "StringToNumber"},
      {});
  add({"Pack", "Select", "StringJoin"}, {.last_data = -1});
  add({"ConcatV2"}, {.last_data = -2});
  add({"Concat"}, {.first_data = 1, .last_data = -1});
  add({"LookupTableFindV2", "Split"}, {.first_data = 1, .last_data = 1});
  add({"BatchToSpaceND", "SpaceToBatchND"}, {.kind = kRegroups});
  add({"DepthToSpace", "ExtractImagePatches", "LRN", "SpaceToDepth"}, {.kind = kFirstAxis});
  add({"ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor"},
      {.kind = kFirstAxis});
  add({"Conv2DBackpropInput", "Conv3DBackpropInputV2"},
      {.kind = kFirstAxis, .first_data = 2, .last_data = 2, .shape_input = 0});
  add({"LogSoftmax", "Softmax", "TopKV2"}, {.kind = kNotLastAxis});
  add({"GatherNd"}, {.kind = kNotLastAxis, .first_data = 1, .last_data = 1});
  add({"Cumprod", "Cumsum", "ReverseV2"}, {.kind = kNotNamedAxes, .parameter = 1});
  add({"Roll"}, {.kind = kNotNamedAxes, .parameter = 2});
  add({"Slice"}, {.kind = kSameAxis, .shape_input = 2});
  add({"StridedSlice"}, {.kind = kStrided, .parameter = 3});
  add({"Gather", "GatherV2", "ResourceGather"}, {.kind = kGather, .last_data = 1});
  add({"BroadcastTo", "Tile"}, {.kind = kRepeats, .shape_input = 1});
  add({"Fill"}, {.kind = kRepeats, .first_data = 1, .last_data = 1, .shape_input = 0});

  add({"EmptyTensorList", "TensorListReserve"}, {.kind = kNewList, .shape_input = 0});
  add({"TensorListFromTensor"}, {.kind = kToList, .shape_input = 1});
  add({"TensorListPushBack", "TensorListSetItem"}, {.kind = kIntoList});
  add({"TensorListGetItem"}, {.kind = kElement, .shape_input = 2});
  add({"TensorListStack"}, {.kind = kStack, .shape_input = 1});
}

}  // namespace grapnel

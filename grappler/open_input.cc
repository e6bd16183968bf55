#include "grappler/open_input.h"

#include <algorithm>
#include <map>

#include "graph/checked_names.h"
#include "graph/interfaces/call.h"
#include "graph/interfaces/container_access.h"
#include "graph/interfaces/window.h"
#include "graph/order.h"

namespace grapnel {
namespace {

constexpr int kImageRank = 4;

// What the reader's other inputs say of this one's shape.
PartialShape ShapeHint(const Reader& reader) {
  const Node& node = *reader.node;
  const PartialShape& second = reader.info(1).shape;
  if (reader.input == 0 && node.Is("MatMul"_op) && !node.attrs["transpose_a"_attr].boolean()) {
    return {kUnknownDim, second.dim(node.attrs["transpose_b"_attr].boolean() ? 1 : 0)};
  }
  const Window* window = node.As<Window>();
  if (reader.input == 0 && window && window->kind == Window::kConvolution &&
      window->spatial_rank == 2) {
    Dims dims(kImageRank, kUnknownDim);
    dims[node.attrs["data_format"_attr].string() == "NCHW" ? 1 : 3] = second.dim(2);
    return dims;
  }
  if (reader.input == 0 && node.Has(kParsesExamples)) {
    const bool takes_one =
        node.Is("ParseSingleExample"_op) || node.Is("ParseSingleSequenceExample"_op);
    return takes_one ? PartialShape::Scalar() : PartialShape{kUnknownDim};
  }
  if (reader.input == 1 && node.Is("SoftmaxCrossEntropyWithLogits"_op)) return reader.info(0).shape;
  if (reader.input == 1 && node.Is("SparseSoftmaxCrossEntropyWithLogits"_op)) return {kUnknownDim};
  return {};
}

// A Reshape to a constant shape says only how many elements there are, so it is the last resort.
PartialShape ReshapeHint(const Reader& reader, const PartialShape& known) {
  const Tensor& target = reader.info(1).constant;
  if (!reader.node->Is("Reshape"_op) || reader.input != 0 || !target.valid() ||
      !IsInteger(target.dtype()) || target.size() > kMaxRank) {
    return {};
  }
  Dims dims = target.ToInts();
  for (int64_t& dim : dims) dim = std::max(dim, kUnknownDim);
  if (!known.has_rank() || known.rank() == dims.size()) return dims;
  if (known.rank() != 2 || dims.empty()) return {};
  return {kUnknownDim, NumElements(DimSpan(dims).subspan(1))};
}

PartialShape WithoutSymbols(const PartialShape& shape) {
  Dims dims = shape.dims();
  for (int64_t& dim : dims) dim = std::max(dim, kUnknownDim);
  return shape.has_rank() ? dims : shape;
}

bool TakesPredicate(const Reader& reader) {
  const Node& node = *reader.node;
  if (IsSwitch(node)) return reader.input == 1;
  return reader.input == 0 &&
         (IsCall(node, FunctionCall::kIf) || IsCall(node, FunctionCall::kCase));
}

// A scale or a bias has one element for each of the last axis.
int64_t LastSizeHint(const Reader& reader) {
  if (!reader.node->Has(kElementwise) || reader.node->inputs.size() != 2) return kUnknownDim;
  const PartialShape& other = reader.info(1 - reader.input).shape;
  return other.rank() == 1 && other.dim(0) > 1 ? other.dim(0) : kUnknownDim;
}

bool AccessesTable(const Reader& reader, ContainerAccess::Action action) {
  return Accesses(*reader.node, ContainerAccess::kTable, action);
}

}  // namespace

bool HasOpenInnerSize(const PartialShape& shape) {
  return !shape.has_rank() ||
         (shape.rank() > 1 && !std::all_of(shape.dims().begin() + 1, shape.dims().end(), IsKnown));
}

OpenInput ExamineInput(const Module& module, const Shapes& shapes, const MissingInput& missing,
                       size_t index, int64_t max_steps) {
  const Graph& graph = module.graph;
  const Node& node = graph.node(missing.value.node);
  InputPart part{.index = index,
                 .name = graph.NameOf(missing.value),
                 .key = missing.key.empty() ? node.name : missing.key,
                 .dtype = graph.dtype(missing.value),
                 .readers = FindReaders(module, shapes, missing.value, max_steps)};
  if (node.Has(kPlaceholder) && !node.inputs.empty()) {
    part.fallback = shapes.info(node.inputs[0]).constant;
  }

  OpenInput input{.shape = missing.shape};
  const auto refine = [&input](const PartialShape& hint) {
    input.shape = WithoutSymbols(input.shape.Merge(hint).value_or(input.shape));
  };
  refine(shapes.shape(missing.value));
  const auto& annotated = node.attrs["_output_shapes"].shapes();
  if (missing.value.port < annotated.size()) refine(annotated[missing.value.port]);
  part.shape = input.shape;
  input.is_declared = !HasOpenInnerSize(input.shape);
  for (const Reader& reader : part.readers) {
    // tf.cond squeezes a predicate of unknown shape.
    if (TakesPredicate(reader) && (reader.sees_same_shape || part.dtype == DType::kBool)) {
      refine(PartialShape::Scalar());
    }
    if (reader.sees_same_shape && !input.is_declared) refine(ShapeHint(reader));
  }
  for (const Reader& reader : part.readers) {
    if (!reader.sees_same_shape) continue;
    if (HasOpenInnerSize(input.shape)) refine(ReshapeHint(reader, input.shape));
    if (!input.shape.has_rank() && !IsKnown(input.last_size))
      input.last_size = LastSizeHint(reader);
  }
  input.parts.push_back(std::move(part));
  return input;
}

void FindVocabularies(const Module& module, const Shapes& shapes, int64_t max_steps,
                      std::vector<OpenInput>& inputs) {
  // A function's node is another lookup at each call.
  using Lookup = std::pair<const Node*, const Shapes*>;
  std::multimap<Lookup, InputPart*> looked_up;
  for (OpenInput& input : inputs) {
    for (InputPart& part : input.parts) {
      for (const Reader& reader : part.readers) {
        if (reader.input == 1 && AccessesTable(reader, ContainerAccess::kRead)) {
          looked_up.emplace(Lookup(reader.node, reader.shapes), &part);
        }
      }
    }
  }
  if (looked_up.empty()) return;
  for (const NodeId id : module.graph.NodeIds()) {
    if (!Accesses(module.graph.node(id), ContainerAccess::kTable, ContainerAccess::kCreateEmpty)) {
      continue;
    }
    const std::vector<Reader> users = FindReaders(module, shapes, {id}, max_steps);
    const auto fill = std::ranges::find_if(users, [](const Reader& user) {
      // Keys and values, not the name of a file.
      return AccessesTable(user, ContainerAccess::kFill) && user.node->inputs.size() == 3;
    });
    if (fill == users.end()) continue;
    const Tensor& keys = fill->info(1).constant;
    for (const Reader& user : users) {
      for (auto [entry, end] = looked_up.equal_range({user.node, user.shapes}); entry != end;
           ++entry) {
        if (keys.size() > 0 && keys.dtype() == user.graph->dtype(user.node->inputs[1])) {
          entry->second->vocabulary = keys;
        }
      }
    }
  }
}

}  // namespace grapnel

#include "grappler/value_readers.h"

#include <set>

#include "graph/checked_names.h"
#include "graph/interfaces/rearrangement.h"
#include "graph/order.h"
#include "grappler/calls.h"

namespace grapnel {
namespace {

// Whether each output has the elements of input 0, in their places.
bool PassesOnFirstInput(const Node& node) {
  return (node.Has(kForwards | kPlaceholder) && node.inputs.size() == 1) || IsEnter(node) ||
         IsSwitch(node) || node.Is("Cast"_op);
}

// Keras wraps negative indices around with a selection, and clips or broadcasts others.
bool ChoosesElements(const Node& node, int input) {
  if (node.Is("Select"_op) || node.Is("SelectV2"_op)) return input > 0;
  return input == 0 && (node.Is("ClipByValue"_op) || node.Is("Minimum"_op) ||
                        node.Is("Maximum"_op) || node.Is("BroadcastTo"_op));
}

// The output in which a sparse or ragged op passes on the values that it is given, or -1.
int PortOfSameValues(const Node& node, std::string_view argument) {
  if (!argument.ends_with("values")) return -1;
  int port = 0;
  for (const ArgSpec& output : node.spec->outputs) {
    if (output.name.ends_with("values") || output.name == "dense" || output.name == "result") {
      return port;
    }
    port += static_cast<int>(output.Count(node.attrs));
  }
  return -1;
}

bool MovesElements(const Node& node, int input) {
  const Rearrangement* moves = node.As<Rearrangement>();
  return moves ? moves->IsData(input, static_cast<int>(node.inputs.size()))
               : input == 0 && node.Has(kView);
}

struct Position {
  const Graph* graph;
  const Shapes* shapes;
  Value value;
  bool has_same_shape;
  int caller = -1;  // The position whose reader called this function; -1 in the main graph.
  NodeId call = kNoNode;
};

void AddSuccessors(const Module& module, int position, const Reader& reader, NodeId id,
                   int64_t& steps_left, std::vector<Position>& positions) {
  const Position at = positions[position];
  const Node& node = *reader.node;
  if (const std::optional<CallSite> call = FindCallSite(module, node)) {
    const int argument = reader.input - call->first_argument();
    for (const Function* function : call->functions) {
      if (argument < 0 || argument >= function->arguments.size()) continue;
      positions.push_back({&function->body,
                           at.shapes ? at.shapes->callee(id, function->name) : nullptr,
                           {function->arguments[argument]},
                           at.has_same_shape,
                           call->kind == CallSite::Kind::kLoop ? -1 : position,
                           id});
    }
    return;
  }
  const auto add = [&](Position from, Value value, bool keeps_shape) {
    from.value = value;
    from.has_same_shape = at.has_same_shape && keeps_shape;
    positions.push_back(from);
  };
  if (node.Is("_Retval"_op)) {
    const auto port = static_cast<int32_t>(node.attrs["index"_attr].integer());
    if (at.caller >= 0) add(positions[at.caller], {at.call, port}, true);
  } else if (const int port = PortOfSameValues(node, reader.argument()); port >= 0) {
    add(at, {id, port}, false);
  } else if (const bool keeps_shape = reader.input == 0 && PassesOnFirstInput(node);
             keeps_shape || MovesElements(node, reader.input) ||
             ChoosesElements(node, reader.input)) {
    for (int each = 0; each < node.outputs.size() && steps_left-- > 0; ++each) {
      add(at, {id, each}, keeps_shape);
    }
  }
}

}  // namespace

const ValueInfo& Reader::info(int index) const {
  static const auto* const kUnknown = new ValueInfo;
  return shapes && index < node->inputs.size() ? shapes->info(node->inputs[index]) : *kUnknown;
}

std::string_view Reader::argument() const {
  int64_t end = 0;
  for (const ArgSpec& declared : node->spec->inputs) {
    end += declared.Count(node->attrs);
    if (input < end) return declared.name;
  }
  return "";
}

std::vector<Reader> FindReaders(const Module& module, const Shapes& shapes, Value value,
                                int64_t max_steps) {
  std::vector<Reader> readers;
  std::vector<Position> positions = {{&module.graph, &shapes, value, true}};
  std::set<std::tuple<const Graph*, const Shapes*, Value>> seen;
  for (size_t next = 0; next < positions.size() && max_steps > 0; ++next) {
    const Position at = positions[next];
    if (!seen.emplace(at.graph, at.shapes, at.value).second) continue;
    for (const Use use : at.graph->uses(at.value.node)) {
      if (--max_steps < 0) break;
      const Node& node = at.graph->node(use.node);
      if (node.inputs[use.index] != at.value || !node.spec) continue;
      readers.push_back({at.graph, at.shapes, &node, use.index, at.has_same_shape});
      AddSuccessors(module, static_cast<int>(next), readers.back(), use.node, max_steps, positions);
    }
  }
  return readers;
}

}  // namespace grapnel

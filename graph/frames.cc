#include "graph/frames.h"

#include <algorithm>
#include <map>

#include "graph/order.h"

namespace grapnel {

StatusOr<Frames> FindFrames(const Graph& graph, absl::Span<const NodeId> order) {
  Frames result{.frames = {{"", -1, 0}},
                .runs_in = std::vector<int>(graph.id_limit(), -1),
                .output_in = std::vector<int>(graph.id_limit(), -1)};
  if (std::ranges::none_of(
          order, [&](NodeId id) { return IsEnter(graph.node(id)) || IsExit(graph.node(id)); })) {
    for (const NodeId id : order) result.runs_in[id] = result.output_in[id] = Frames::kRoot;
    return result;
  }
  std::map<std::pair<int, std::string>, int> children;
  const auto sources_of = [](const Node& node) {
    std::vector<NodeId> sources = node.controls;
    for (const Value input : node.inputs) {
      if (input.valid()) sources.push_back(input.node);
    }
    return sources;
  };

  for (const NodeId id : order) {
    const Node& node = graph.node(id);
    int frame = Frames::kRoot;
    for (const NodeId source : sources_of(node)) frame = std::max(frame, result.output_in[source]);
    result.runs_in[id] = result.output_in[id] = frame;
    if (IsEnter(node)) {
      const std::string& name = node.attrs["frame_name"].string();
      const auto [child, is_new] = children.try_emplace({frame, name}, result.frames.size());
      const int depth = result.frames[frame].depth + 1;
      GN_REQUIRE(depth <= Frames::kMaxDepth, node.Describe(), ": loops nest over ",
                 Frames::kMaxDepth, " deep");
      if (is_new) result.frames.push_back({name, frame, depth});
      result.output_in[id] = child->second;
    } else if (IsExit(node)) {
      GN_REQUIRE(frame != Frames::kRoot, node.Describe(), " is not inside a loop");
      result.output_in[id] = result.frames[frame].parent;
    }
  }

  for (const NodeId id : order) {
    for (const NodeId source : sources_of(graph.node(id))) {
      const int frame = result.output_in[source];
      GN_REQUIRE(frame < 0 || frame == result.runs_in[id], graph.node(id).Describe(),
                 " has inputs from different frames: '", result.frames[frame].name, "' and '",
                 result.frames[result.runs_in[id]].name, "'");
    }
  }
  return result;
}

}  // namespace grapnel

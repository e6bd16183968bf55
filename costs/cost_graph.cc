#include "costs/cost_graph.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "formats/messages.h"
#include "proto/metadata.pb.h"

namespace grapnel {
namespace {

constexpr int kFileVersion = 1;
constexpr int32_t kAbsent = -1;

}  // namespace

void MergeCostGraph(const proto::CostGraphDef& other, proto::CostGraphDef& into) {
  if (other.node().empty()) return;
  absl::flat_hash_map<std::string, proto::CostGraphDef::Node*> by_name;
  int32_t next_id = 0;
  for (proto::CostGraphDef::Node& node : *into.mutable_node()) {
    by_name.try_emplace(node.name(), &node);
    next_id = std::max(next_id, node.id() + 1);
  }
  const int first_added = into.node_size();
  absl::flat_hash_map<int32_t, int32_t> new_ids;
  for (const proto::CostGraphDef::Node& node : other.node()) {
    proto::CostGraphDef::Node*& merged = by_name[node.name()];
    if (!merged) {
      merged = into.add_node();
      *merged = node;
      merged->set_id(next_id++);
    }
    merged->set_persistent_memory_size(
        std::max(merged->persistent_memory_size(), node.persistent_memory_size()));
    new_ids[node.id()] = merged->id();
  }
  const auto renumber = [&](int32_t id) {
    const auto found = new_ids.find(id);
    return found == new_ids.end() ? kAbsent : found->second;
  };
  for (int i = first_added; i < into.node_size(); ++i) {
    proto::CostGraphDef::Node& node = *into.mutable_node(i);
    for (auto& input : *node.mutable_input_info()) {
      input.set_preceding_node(renumber(input.preceding_node()));
    }
    for (int32_t& control : *node.mutable_control_input()) control = renumber(control);
  }
}

Status SaveCostGraph(const std::string& path, const proto::CostGraphDef& graph) {
  proto::SavedCostGraph file;
  file.set_version(kFileVersion);
  *file.mutable_cost_graph() = graph;
  const Encoding encoding = absl::EndsWith(path, "txt") ? Encoding::kText : Encoding::kBinary;
  return WriteMessage(path, file, encoding);
}

Status LoadCostGraph(const std::string& path, proto::CostGraphDef& into) {
  proto::SavedCostGraph file;
  GN_RETURN_IF_ERROR(ReadMessage(path, file));
  GN_REQUIRE(file.version() == kFileVersion, path, ": is not a cost graph of version ",
             kFileVersion, "; its version is ", file.version());
  MergeCostGraph(file.cost_graph(), into);
  return OkStatus();
}

MeasuredCosts CostsByName(const proto::CostGraphDef& graph) {
  MeasuredCosts costs;
  for (const proto::CostGraphDef::Node& node : graph.node()) {
    const double micros = node.compute_nanos() > 0 ? static_cast<double>(node.compute_nanos()) / 1e3
                                                   : static_cast<double>(node.compute_cost());
    costs[node.name()] = {std::max(micros, 0.0), std::max(static_cast<double>(node.runs()), 0.0)};
  }
  return costs;
}

}  // namespace grapnel

#include "formats/meta_graph.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "formats/control_flow_contexts.h"
#include "formats/signature_def.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

// TensorFlow 2 stores these ops as signatures.
constexpr absl::string_view kInitOpSignature = "__saved_model_init_op";
constexpr absl::string_view kTrainOpSignature = "__saved_model_train_op";
constexpr const char* kMainOpCollections[] = {"saved_model_main_op", "legacy_init_op"};

Status ReadSignatures(const proto::MetaGraphDef& meta_graph, Model& model) {
  for (const auto& entry : meta_graph.signature_def()) {
    StatusOr<Signature> imported = ImportSignature(entry.value());
    GN_RETURN_IF_ERROR(WithContext(imported.status(), "signature '", entry.key(), "'"));
    Signature& signature = *imported;
    for (const auto* tensors : {&signature.inputs, &signature.outputs})
      for (const SignatureTensor& tensor : *tensors) model.referenced_names.push_back(tensor.name);
    if (entry.key() == kInitOpSignature) {
      for (const SignatureTensor& op : signature.outputs) model.init_ops.push_back(op.name);
    } else if (entry.key() == kTrainOpSignature) {
      for (const SignatureTensor& op : signature.outputs) {
        model.collections[kTrainOpCollection].push_back(op.name);
      }
    } else {
      model.signatures[entry.key()] = std::move(signature);
    }
  }
  return OkStatus();
}

bool HoldsVariables(const std::string& collection) {
  return absl::EndsWith(collection, "variables") || collection == "global_step";
}

// The names within one entry of a collection of serialized messages.
Names NamesIn(const std::string& collection, const std::string& entry) {
  Names names;
  if (proto::VariableDef def; HoldsVariables(collection) && def.ParseFromString(entry)) {
    names = {def.variable_name(), def.initializer_name(), def.snapshot_name(),
             def.initial_value_name()};
  }
  if (proto::QueueRunnerDef def; collection == "queue_runners" && def.ParseFromString(entry)) {
    names = {def.queue_name(), def.close_op_name(), def.cancel_op_name()};
    names.insert(names.end(), def.enqueue_op_name().begin(), def.enqueue_op_name().end());
  }
  if (proto::SaverDef def; collection == "savers" && def.ParseFromString(entry)) {
    names = {def.filename_tensor_name(), def.save_tensor_name(), def.restore_op_name()};
  }
  std::erase(names, "");
  return names;
}

void AddAsset(const proto::AssetFileDef& asset, Model& model) {
  model.assets.push_back({asset.tensor_info().name(), asset.filename()});
  model.referenced_names.push_back(asset.tensor_info().name());
}

void ReadCollection(const std::string& key, const proto::CollectionDef& collection, Model& model) {
  Names members(collection.node_list().value().begin(), collection.node_list().value().end());
  Names& referenced = model.referenced_names;
  referenced.insert(referenced.end(), members.begin(), members.end());
  for (const std::string& entry : collection.bytes_list().value()) {
    const Names names = NamesIn(key, entry);
    if (names.empty()) continue;
    members.push_back(names.front());
    referenced.insert(referenced.end(), names.begin(), names.end());
    if (proto::VariableDef def; HoldsVariables(key) && def.ParseFromString(entry)) {
      model.variables.push_back({def.variable_name(), def.initializer_name()});
    }
    if (proto::QueueRunnerDef def; key == "queue_runners" && def.ParseFromString(entry)) {
      model.queue_runners.push_back({def.queue_name(),
                                     {def.enqueue_op_name().begin(), def.enqueue_op_name().end()},
                                     def.close_op_name(),
                                     def.cancel_op_name()});
    }
  }
  if (key == "saved_model_assets" && model.assets.empty()) {
    for (const auto& any : collection.any_list().value()) {
      if (proto::AssetFileDef def; def.ParseFromString(any.value())) AddAsset(def, model);
    }
  }
  if (!members.empty()) model.collections[key] = std::move(members);
}

template <typename T, typename Key>
void SortAndDropRepeats(std::vector<T>& values, Key key) {
  std::ranges::stable_sort(values, {}, key);
  values.erase(std::ranges::unique(values, {}, key).begin(), values.end());
}

template <typename List, typename Predicate>
void EraseIf(List& list, Predicate predicate) {
  list.erase(std::remove_if(list.begin(), list.end(), predicate), list.end());
}

// As TensorFlow looks for it: along first inputs.
bool LeadsToRead(const Graph& graph, const std::string& name) {
  NodeId id = graph.Find(TensorName::Parse(name).node);
  for (int left = graph.node_count(); id != kNoNode && left > 0; --left) {
    const Node& node = graph.node(id);
    if (node.Is("ReadVariableOp")) return true;
    id = node.inputs.empty() ? kNoNode : node.inputs[0].node;
  }
  return false;
}

}  // namespace

Status ReadMetaGraph(const proto::MetaGraphDef& meta_graph, Model& model) {
  const auto& tags = meta_graph.meta_info_def().tags();
  model.tags.assign(tags.begin(), tags.end());
  GN_RETURN_IF_ERROR(ReadSignatures(meta_graph, model));
  for (const proto::AssetFileDef& asset : meta_graph.asset_file_def()) AddAsset(asset, model);
  for (const auto& entry : meta_graph.collection_def()) {
    ReadCollection(entry.key(), entry.value(), model);
  }
  for (const char* key : kMainOpCollections) {
    const auto found = model.collections.find(key);
    if (model.init_ops.empty() && found != model.collections.end()) model.init_ops = found->second;
  }
  model.control_flow_tensors = TensorsInControlFlowContexts(meta_graph);
  Names& referenced = model.referenced_names;
  if (const proto::SaverDef& saver = meta_graph.saver_def(); !saver.restore_op_name().empty()) {
    model.saver = {saver.filename_tensor_name(), saver.save_tensor_name(), saver.restore_op_name()};
    referenced.insert(referenced.end(), {saver.filename_tensor_name(), saver.save_tensor_name(),
                                         saver.restore_op_name()});
  }
  for (const proto::SavedObject& object : meta_graph.object_graph_def().nodes()) {
    if (object.has_constant()) referenced.push_back(object.constant().operation());
  }
  SortAndDropRepeats(referenced, std::identity());
  SortAndDropRepeats(model.variables, &StoredVariable::name);
  return OkStatus();
}

void DropStaleCollections(const Graph& graph, proto::MetaGraphDef& meta_graph) {
  const auto is_missing = [&graph](const std::string& name) {
    return graph.Find(TensorName::Parse(name).node) == kNoNode;
  };
  if (std::ranges::any_of(TensorsInControlFlowContexts(meta_graph), is_missing)) {
    EraseIf(*meta_graph.mutable_collection_def(),
            [](const auto& entry) { return HoldsControlFlowContexts(entry.key()); });
  }
  for (auto& entry : *meta_graph.mutable_collection_def()) {
    proto::CollectionDef& collection = *entry.mutable_value();
    if (collection.has_node_list()) {
      EraseIf(*collection.mutable_node_list()->mutable_value(), is_missing);
    } else if (collection.has_bytes_list()) {
      EraseIf(*collection.mutable_bytes_list()->mutable_value(), [&](const std::string& member) {
        return std::ranges::any_of(NamesIn(entry.key(), member), is_missing);
      });
    }
  }
}

Status RestoreVariableSnapshots(Graph& graph, proto::MetaGraphDef& meta_graph) {
  std::map<NodeId, NodeId> reads;  // By variable, which may be in several collections.
  for (auto& entry : *meta_graph.mutable_collection_def()) {
    if (!HoldsVariables(entry.key()) || !entry.value().has_bytes_list()) continue;
    for (std::string& member : *entry.mutable_value()->mutable_bytes_list()->mutable_value()) {
      proto::VariableDef def;
      if (!def.ParseFromString(member) || !def.is_resource()) continue;
      const NodeId variable = graph.Find(TensorName::Parse(def.variable_name()).node);
      if (variable == kNoNode || !graph.node(variable).Is("VarHandleOp") ||
          LeadsToRead(graph, def.snapshot_name())) {
        continue;
      }
      if (!reads.contains(variable)) {
        const Node& handle = graph.node(variable);
        GN_ASSIGN_OR_RETURN(reads[variable],
                            graph.AddNode({.name = graph.UniqueName(handle.name + "/snapshot"),
                                           .op = "ReadVariableOp",
                                           .inputs = {{variable}},
                                           .attrs = {{"dtype", handle.attrs["dtype"]}},
                                           .device = handle.device}));
      }
      def.set_snapshot_name(graph.NameOf({reads[variable]}));
      member = def.SerializeAsString();
    }
  }
  return OkStatus();
}

void AddMainOp(const std::vector<std::string>& init_ops, proto::MetaGraphDef& meta_graph) {
  const auto names_main_op = [](const auto& entry) {
    return entry.key() == kInitOpSignature || std::ranges::count(kMainOpCollections, entry.key());
  };
  if (init_ops.empty() || std::ranges::any_of(meta_graph.signature_def(), names_main_op) ||
      std::ranges::any_of(meta_graph.collection_def(), names_main_op)) {
    return;
  }
  auto& entry = *meta_graph.add_collection_def();
  entry.set_key(kMainOpCollections[0]);
  for (const std::string& op : init_ops) entry.mutable_value()->mutable_node_list()->add_value(op);
}

}  // namespace grapnel

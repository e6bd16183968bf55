#include "clusters/tensorflow/file_access.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "absl/strings/match.h"
#include "base/readable_files.h"
#include "clusters/tensorflow/file_ops.h"
#include "engine/callable.h"
#include "formats/bundle.h"
#include "formats/files.h"
#include "formats/meta_graph.h"
#include "graph/interfaces/call.h"
#include "graph/interfaces/variable_access.h"
#include "graph/order.h"
#include "optimizers/state_access.h"

namespace grapnel {
namespace {

using Paths = std::vector<std::string>;

struct Permissions {
  Permissions(const Module& module, bool allow_file_writes)
      : readable(module.readable_files ? *module.readable_files : ReadableFiles()),
        reads_everything(readable.Contains("/")),
        writes(allow_file_writes) {}

  Status CheckFile(const std::string& path) const {
    GN_RETURN_IF_ERROR(readable.Resolve(path).status());
    if (absl::StrContains(path, "://") && !reads_everything) {
      return PermissionDenied(path, ": TensorFlow takes this for a URL; reading one takes ",
                              "`allow_file_reads`");
    }
    GN_REQUIRE(!IsPipeOrDevice(path), path, ": is a pipe or a device, not a file");
    return OkStatus();
  }

  Status CheckCheckpoint(const std::string& prefix) const {
    GN_RETURN_IF_ERROR(CheckFile(IndexPath(prefix)));
    const std::string name = FileNameOf(prefix);
    const std::string folder = prefix.substr(0, prefix.size() - name.size());
    for (const std::string& file : ListFolder(FolderOf(prefix)).value_or(Paths())) {
      // A damaged index can name a shard whose number has any length.
      if (CheckpointPrefixOf(file) == name || file.starts_with(name + ".data-"))
        GN_RETURN_IF_ERROR(CheckFile(folder + file));
    }
    return OkStatus();
  }

  const ReadableFiles readable;
  const bool reads_everything;  // No model's folder is the root.
  const bool writes;
};

// The nodes that TensorFlow may run for one call, and what it gives them.
struct Execution {
  std::vector<NodeRef> nodes;
  std::map<Value, Tensor> feeds;  // Of the main graph.
  // Functions that something other than a node calls, and which of their arguments are assets.
  std::map<const Function*, std::set<int64_t>> entry_points;
};

void AddCallees(const Module& module, const Attrs& attrs, std::vector<const Function*>& callees) {
  for (const auto& [name, value] : attrs) {
    std::vector<FunctionRef> functions = value.functions();
    if (value.kind() == AttrKind::kFunction) functions.push_back(value.function());
    for (const FunctionRef& function : functions) {
      callees.push_back(module.FindFunction(function.name));
      AddCallees(module, function.attrs, callees);
    }
  }
}

// Beside those that nodes name, TensorFlow may call another implementation of the same interface,
// and the function that is registered as a gradient.
void AddCalledNodes(const Module& module, Execution& execution) {
  std::vector<const Function*> pending;
  for (const auto& [function, assets] : execution.entry_points) pending.push_back(function);
  std::set<const Function*> seen = {nullptr};
  const auto add_unnamed = [&](const auto& may_be_called) {
    for (const auto& [name, function] : module.functions) {
      if (!may_be_called(*function)) continue;
      execution.entry_points[function.get()].clear();
      pending.push_back(function.get());
    }
  };
  for (size_t done = 0; done < execution.nodes.size() || !pending.empty();) {
    if (pending.empty()) {
      const Node& node = execution.nodes[done++].node();
      AddCallees(module, node.attrs, pending);
      if (!node.spec) pending.push_back(module.FindFunction(node.op));
      if (node.op == "SymbolicGradient") add_unnamed([](const Function&) { return true; });
      continue;
    }
    const Function* function = pending.back();
    pending.pop_back();
    if (!seen.insert(function).second) continue;
    for (const NodeId id : function->body.NodeIds())
      execution.nodes.push_back({&function->body, id});
    if (const AttrValue& api = function->attrs["api_implements"]; !api.string().empty())
      add_unnamed([&](const Function& other) { return other.attrs["api_implements"] == api; });
  }
}

StatusOr<Execution> ExecutionOf(const Module& module, const Feeds& feeds,
                                const std::vector<std::string>& fetches) {
  const Graph& graph = module.graph;
  Execution execution;
  std::vector<Value> fed, ends;
  std::vector<NodeId> targets;
  for (const Feed& feed : feeds) {
    GN_ASSIGN_OR_RETURN(fed.emplace_back(), graph.ResolveValue(feed.name));
    execution.feeds[fed.back()] = feed.value;
  }
  for (const std::string& fetch : fetches) {
    if (const StatusOr<Value> value = graph.ResolveValue(fetch); value.ok() && fetch[0] != '^') {
      ends.push_back(*value);
    } else {
      GN_ASSIGN_OR_RETURN(targets.emplace_back(), graph.ResolveNode(fetch));
    }
  }
  // TensorFlow runs a fed node for the sake of a control edge.
  for (const Value value : fed) {
    if (!graph.control_uses(value.node).empty() && !graph.node(value.node).Has(kPlaceholder))
      ends.push_back(value);
  }
  std::erase_if(fed, [&](Value value) { return std::ranges::count(ends, value) > 0; });
  const std::vector<bool> needed = NeededNodes(graph, ends, targets, fed);
  for (const NodeId id : graph.NodeIds()) {
    if (needed[id]) execution.nodes.push_back({&graph, id});
  }
  AddCalledNodes(module, execution);
  return execution;
}

// Follows a string back to the constants and feeds that it may be.
class PathTracer {
 public:
  // `all_feeds` are those of every execution, since a variable outlasts one.
  PathTracer(const Module& module, const Execution& execution, const Feeds& all_feeds)
      : module_(module), execution_(execution), all_feeds_(all_feeds) {}

  // Nothing where it is computed. The loader's assets, which are checked apart, are left out.
  std::optional<Paths> Trace(const Graph& graph, Value value) {
    paths_.clear();
    pending_ = {{&graph, value, false}};
    std::set<Place> seen;
    while (!pending_.empty()) {
      const Place place = pending_.back();
      pending_.pop_back();
      if (seen.insert(place).second && !Follow(place)) return std::nullopt;
    }
    return paths_;
  }

 private:
  struct Place {
    auto operator<=>(const Place&) const = default;

    const Graph* graph;
    Value value;
    bool is_stored;  // It is assigned to a variable, in whichever execution.
  };

  bool Add(const Tensor& tensor) {
    if (tensor.dtype() != DType::kString) return false;
    for (const std::string& path : tensor.values<std::string>()) paths_.push_back(path);
    return true;
  }

  bool Follow(const Place& place) {
    const Node& node = place.graph->node(place.value.node);
    if (place.graph == &module_.graph) {
      const auto fed = execution_.feeds.find(place.value);
      if (!place.is_stored && fed != execution_.feeds.end()) return Add(fed->second);
      for (const Feed& feed : all_feeds_) {
        const bool is_fed = module_.graph.ResolveValue(feed.name).value_or(Value()) == place.value;
        if (place.is_stored && is_fed && !Add(feed.value)) return false;
      }
    }
    if (node.Has(kConstant)) return Add(node.attrs["value"].tensor());
    if (node.Has(kPlaceholder) && node.inputs.empty()) return true;  // Unfed, it fails.
    if (node.Has(kPlaceholder | kForwards | kView)) {
      pending_.push_back({place.graph, node.inputs[place.value.port], place.is_stored});
      return true;
    }
    if (node.Is("_Arg")) return !place.is_stored && FollowArgument(*place.graph, node);
    return node.Is("ReadVariableOp") && FollowVariable(place.graph->node(node.inputs[0].node));
  }

  bool FollowArgument(const Graph& body, const Node& argument) {
    const int64_t index = argument.attrs["index"].integer();
    for (const auto& [function, assets] : execution_.entry_points) {
      if (&function->body == &body && !assets.contains(index)) return false;
    }
    for (const NodeRef ref : execution_.nodes) {
      const Node& caller = ref.node();
      std::vector<const Function*> callees = {module_.FindFunction(caller.op)};
      AddCallees(module_, caller.attrs, callees);
      const auto is_it = [&](const Function* callee) { return callee && &callee->body == &body; };
      if (std::ranges::none_of(callees, is_it)) continue;
      const bool branches =
          IsCall(caller, FunctionCall::kIf) || IsCall(caller, FunctionCall::kCase);
      const int64_t input = index + (branches ? 1 : 0);
      if ((!branches && !IsCall(caller, FunctionCall::kOnce)) || input >= caller.inputs.size() ||
          caller.attrs["f"].function().attrs != Attrs()) {
        return false;
      }
      pending_.push_back({ref.graph, caller.inputs[input], false});
    }
    return true;
  }

  // A SavedModel keeps each asset's path in a variable, which its init op assigns.
  bool FollowVariable(const Node& variable) {
    if (!variable.Has(kVariable)) return false;
    for (const auto& [name, function] : module_.functions) {
      for (const NodeId id : function->body.NodeIds()) {
        const Node& node = function->body.node(id);
        if (node.Has(kVariable) && StorageKey(node) == StorageKey(variable)) return false;
      }
    }
    if (!accesses_)
      accesses_ = FindStateAccesses(module_, std::vector<bool>(module_.graph.id_limit(), true));
    for (const StateAccess::Write& write : (*accesses_)[StorageKey(variable)].writes) {
      const Node& writer = write.writer.node();
      if (!Accesses(writer, VariableAccess::kAssign)) return false;
      pending_.push_back({write.writer.graph, writer.inputs[1], true});
    }
    return true;
  }

  const Module& module_;
  const Execution& execution_;
  const Feeds& all_feeds_;
  std::optional<StateAccesses> accesses_;
  std::vector<Place> pending_;
  Paths paths_;
};

std::optional<Paths> PathsOf(NodeRef ref, const FileUse& use, PathTracer& tracer) {
  const Node& node = ref.node();
  if (use.attr) {
    const AttrValue& value = node.attrs[use.attr];
    if (value.kind() == AttrKind::kOpaque) return std::nullopt;
    Paths paths = value.strings();
    if (!value.string().empty()) paths.push_back(value.string());
    return paths;
  }
  if (use.input < 0 || use.input >= std::ssize(node.inputs)) return std::nullopt;
  return tracer.Trace(*ref.graph, node.inputs[use.input]);
}

Status CheckUse(const FileUse& use, const std::optional<Paths>& paths, const Permissions& allowed) {
  const bool writes =
      use.kind == FileUse::kWrites || use.kind == FileUse::kDoesAnything ||
      (use.kind == FileUse::kWritesUnlessEmpty && paths != Paths() && paths != Paths{""});
  if (writes && !allowed.writes) {
    return PermissionDenied(use.kind == FileUse::kWrites ? "writes" : "may write",
                            " files, which a model may do only with `allow_file_writes`");
  }
  if (use.kind == FileUse::kWrites || use.kind == FileUse::kWritesUnlessEmpty) return OkStatus();
  const auto has_wildcard = [](const std::string& path) {
    return path.find_first_of("*?[\\") != std::string::npos;
  };
  if (!paths || (use.kind == FileUse::kReadsPattern && std::ranges::any_of(*paths, has_wildcard))) {
    if (allowed.reads_everything) return OkStatus();
    return PermissionDenied("reads files whose paths are not known before it runs; in TensorFlow ",
                            "that takes `allow_file_reads`");
  }
  for (const std::string& path : *paths) {
    GN_RETURN_IF_ERROR(use.kind == FileUse::kReadsCheckpoint ? allowed.CheckCheckpoint(path)
                                                             : allowed.CheckFile(path));
  }
  return OkStatus();
}

Status CheckExecution(const Module& module, const Execution& execution, const Feeds& all_feeds,
                      const Permissions& allowed) {
  PathTracer tracer(module, execution, all_feeds);
  for (const NodeRef ref : execution.nodes) {
    for (const FileUse& use : FileUsesOf(ref.node())) {
      GN_RETURN_IF_ERROR(
          WithContext(CheckUse(use, PathsOf(ref, use, tracer), allowed), ref.node().Describe()));
    }
  }
  return OkStatus();
}

// The loader runs functions that make and restore objects, so every function of an object counts.
Execution ExecutionOfObjects(const Module& module, const proto::SavedObjectGraph& objects) {
  Execution execution;
  for (const auto& entry : objects.concrete_functions()) {
    const Function* function = module.FindFunction(entry.key());
    if (!function) continue;
    std::set<int64_t>& assets = execution.entry_points[function] = {};
    // A function's last arguments are its captures.
    int64_t index = std::ssize(function->arguments) - entry.value().bound_inputs_size();
    for (const int object : entry.value().bound_inputs()) {
      if (object >= 0 && object < objects.nodes_size() && objects.nodes(object).has_asset())
        assets.insert(index);
      ++index;
    }
  }
  // An object can also name a function that has no entry.
  for (const proto::SavedObject& object : objects.nodes()) {
    std::vector<std::string> names(object.function().concrete_functions().begin(),
                                   object.function().concrete_functions().end());
    names.push_back(object.bare_concrete_function().concrete_function_name());
    for (const std::string& name : names) {
      if (const Function* function = module.FindFunction(name)) execution.entry_points[function];
    }
  }
  AddCalledNodes(module, execution);
  return execution;
}

}  // namespace

Status CheckFileAccess(const GrapplerItem& item, bool allow_file_writes) {
  const Permissions allowed(item.module, allow_file_writes);
  Feeds all_feeds = item.feeds;
  for (const InitStep& step : item.init)
    all_feeds.insert(all_feeds.end(), step.feeds.begin(), step.feeds.end());
  const auto check = [&](const Feeds& feeds, const std::vector<std::string>& fetches) -> Status {
    GN_ASSIGN_OR_RETURN(const Execution execution, ExecutionOf(item.module, feeds, fetches));
    return CheckExecution(item.module, execution, all_feeds, allowed);
  };
  for (const InitStep& step : item.init) {
    GN_RETURN_IF_ERROR(
        WithContext(check(step.feeds, {"^" + step.target}), "init op '", step.target, "'"));
  }
  for (const QueueRunner& runner : item.queue_runners) {
    std::vector<std::string> ops = runner.enqueue_ops;
    if (!runner.close_op.empty()) ops.push_back(runner.close_op);
    GN_RETURN_IF_ERROR(check({}, ops));
  }
  return check(item.feeds, item.fetches);
}

StatusOr<FeedCheck> FileAccessOfFeeds(const GrapplerItem& item, bool allow_file_writes) {
  GN_ASSIGN_OR_RETURN(const Execution step, ExecutionOf(item.module, item.feeds, item.fetches));
  const auto uses_files = [](NodeRef ref) { return !FileUsesOf(ref.node()).empty(); };
  const auto checked = std::ranges::any_of(step.nodes, uses_files)
                           ? std::make_shared<const GrapplerItem>(item)
                           : nullptr;
  return FeedCheck([checked, allow_file_writes,
                    count = item.feeds.size()](absl::Span<const Tensor> feeds) -> Status {
    GN_RETURN_IF_ERROR(CheckFeedCount(count, feeds.size()));
    if (!checked) return OkStatus();
    GrapplerItem fed = *checked;
    for (size_t i = 0; i < count; ++i) fed.feeds[i].value = feeds[i];
    return CheckFileAccess(fed, allow_file_writes);
  });
}

Status CheckFileAccessOfLoader(const Model& model, const GrapplerItem& item,
                               bool allow_file_writes) {
  const Permissions allowed(item.module, allow_file_writes);
  for (const Asset& asset : model.assets) GN_RETURN_IF_ERROR(allowed.CheckFile(asset.path));
  GN_RETURN_IF_ERROR(allowed.CheckCheckpoint(JoinPath(model.path, kVariablesPrefix)));
  proto::SavedModel stored;
  GN_REQUIRE(stored.ParseFromString(model.passthrough) && !stored.meta_graphs().empty(),
             "the model has damaged stored fields");
  if (const proto::MetaGraphDef& meta_graph = stored.meta_graphs(0);
      meta_graph.has_object_graph_def()) {
    return CheckExecution(
        model.module, ExecutionOfObjects(model.module, meta_graph.object_graph_def()), {}, allowed);
  }
  // A model of TensorFlow 1 runs its main graph. Without an init op, it gets its initializers.
  GrapplerItem loaded = item;
  if (model.init_ops.empty()) {
    Feeds assets;
    for (const Asset& asset : model.assets)
      assets.push_back({asset.tensor, Tensor::Scalar(asset.path)});
    std::vector<std::string> names;
    if (const auto tables = model.collections.find("table_initializer");
        tables != model.collections.end()) {
      names = tables->second;
    }
    for (const StoredVariable& variable : model.variables) names.push_back(variable.initializer);
    for (const std::string& name : names) {
      const StatusOr<NodeId> id = item.module.graph.ResolveNode(name);
      if (id.ok()) loaded.init.push_back({item.module.graph.node(*id).name, assets});
    }
  }
  return CheckFileAccess(loaded, allow_file_writes);
}

}  // namespace grapnel

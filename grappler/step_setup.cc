#include "grappler/step_setup.h"

#include <algorithm>
#include <map>

#include "absl/container/flat_hash_set.h"
#include "graph/checked_names.h"
#include "graph/interfaces/container_access.h"
#include "graph/interfaces/variable_access.h"
#include "graph/order.h"

namespace grapnel {
namespace {

// Initializers that read one another form chains; only a cycle makes one this long.
constexpr int kMaxInitRounds = 64;

NodeId FindNode(const Graph& graph, absl::string_view name) {
  return graph.Find(TensorName::Parse(name).node);
}

template <typename Predicate>
bool AnyNode(const Graph& graph, const std::vector<bool>& mask, Predicate predicate) {
  for (NodeId id = 0; id < mask.size(); ++id) {
    if (mask[id] && predicate(graph.node(id))) return true;
  }
  return false;
}

bool IsDequeue(const Node& node) {
  return Accesses(node, ContainerAccess::kQueue, ContainerAccess::kRemove);
}

// The node that makes the handle in input 0. kNoNode within a loop, where nothing can be fed.
NodeId QueueOf(const Graph& graph, const Node& node) {
  if (node.inputs.empty()) return kNoNode;
  NodeId id = node.inputs[0].node;
  while (graph.node(id).Is("Identity"_op)) id = graph.node(id).inputs[0].node;
  return IsEnter(graph.node(id)) ? kNoNode : id;
}

std::vector<NodeId> EnqueueOps(const Graph& graph, const StoredQueueRunner& runner) {
  std::vector<NodeId> ids;
  for (const std::string& name : runner.enqueue_ops) ids.push_back(FindNode(graph, name));
  std::erase(ids, kNoNode);
  return ids;
}

// The queues that their runners can fill, which they cannot from files, feeds or starved queues.
absl::flat_hash_set<NodeId> FillableQueues(const Model& model) {
  const Graph& graph = model.module.graph;
  absl::flat_hash_set<NodeId> fillable;
  const auto cannot_run = [&](const Node& node) {
    return !node.spec || node.Has(kInputPipeline) || NeedsFeed(node) ||
           (IsDequeue(node) && !fillable.contains(QueueOf(graph, node)));
  };
  for (bool grew = true; std::exchange(grew, false);) {
    for (const StoredQueueRunner& runner : model.queue_runners) {
      const NodeId queue = FindNode(graph, runner.queue);
      if (queue == kNoNode || fillable.contains(queue)) continue;
      if (!AnyNode(graph, NeededNodes(graph, {}, EnqueueOps(graph, runner)), cannot_run)) {
        grew = fillable.insert(queue).second;
      }
    }
  }
  return fillable;
}

// A decoder runs on a file that the user or the model gives. So does one in a branch or a loop,
// where nothing can be fed, on a generated file.
bool DecoderRuns(const Graph& graph, NodeId decoder, absl::Span<const Value> fed) {
  const std::vector<bool> above = NeededNodes(graph, {}, {decoder}, fed);
  const auto lacks_data = [&](const Node& node) {
    return NeedsFeed(node) || IsDequeue(node) || (node.Is("ReadFile"_op) && fed.empty()) ||
           (node.Has(kInputPipeline) && !node.Has(kDecodesImage));
  };
  return !AnyNode(graph, above, lacks_data) ||
         AnyNode(graph, above, [](const Node& node) { return node.Has(kControlFlow); });
}

// An iterator runs where the step makes it, from datasets that all have kernels, as it does once
// a function that iterates has been inlined.
bool IteratorRuns(const Graph& graph, NodeId reader, absl::Span<const Value> fed) {
  const NodeId source = QueueOf(graph, graph.node(reader));
  if (source == kNoNode) return false;
  const Node& iterator = graph.node(source);
  if (!iterator.Is("AnonymousIterator"_op) && !iterator.Is("AnonymousIteratorV3"_op)) return false;
  const std::vector<bool> above = NeededNodes(graph, {}, {reader}, fed);
  return AnyNode(graph, above, [](const Node& node) { return node.Is("MakeIterator"_op); }) &&
         !AnyNode(graph, above, [](const Node& node) { return !node.spec; });
}

// Every output that could stand in for a pipeline, whether the step reads it or not.
std::vector<Value> PossibleCuts(const Graph& graph, const absl::flat_hash_set<NodeId>& fillable,
                                const std::vector<bool>& needed, const std::vector<bool>& prepared,
                                absl::Span<const Value> fed) {
  // A queue without any enqueue op is not a pipeline: it is left to starve.
  absl::flat_hash_map<NodeId, bool> is_filled;
  for (const NodeId id : graph.NodeIds()) {
    if (!IsEnqueue(graph.node(id))) continue;
    const NodeId queue = QueueOf(graph, graph.node(id));
    if (queue != kNoNode)
      is_filled[queue] |= needed[id] || prepared[id] || fillable.contains(queue);
  }
  std::vector<Value> cuts;
  for (const NodeId id : graph.NodeIds()) {
    const Node& node = graph.node(id);
    const auto queue = IsDequeue(node) ? is_filled.find(QueueOf(graph, node)) : is_filled.end();
    if (!node.Has(kInputPipeline) && (queue == is_filled.end() || queue->second)) continue;
    if (node.Has(kDecodesImage) && DecoderRuns(graph, id, fed)) continue;
    if (node.Has(kInputPipeline) && IteratorRuns(graph, id, fed)) continue;
    for (int port = 0; port < node.outputs.size(); ++port) {
      if (!IsObject(node.outputs[port].dtype)) cuts.push_back({id, port});
    }
  }
  return cuts;
}

bool StartsEmpty(const Node& node) {
  return node.Has(kVariable) ||
         Accesses(node, ContainerAccess::kTable, ContainerAccess::kCreateEmpty);
}

bool Fills(const Graph& graph, Use use) {
  return use.index == 0 && FillsResource(graph.node(use.node));
}

bool NeedsFilling(const Graph& graph, NodeId id, const std::vector<bool>& needed,
                  const std::vector<bool>& prepared) {
  if (!needed[id] || !StartsEmpty(graph.node(id))) return false;
  // A fetched variable has no reader.
  bool is_read = std::ranges::none_of(graph.uses(id), [&](Use use) { return needed[use.node]; });
  for (const Use use : graph.uses(id)) {
    const Node& user = graph.node(use.node);
    if (prepared[use.node] && (Fills(graph, use) || user.Has(kCallsFunction))) return false;
    is_read |=
        needed[use.node] && !Fills(graph, use) && !Accesses(user, VariableAccess::kIsInitialized);
  }
  return is_read;
}

// For a graph that does not list them. TensorFlow names an initializer after its variable.
NodeId GuessInitializer(const Graph& graph, NodeId holder) {
  std::vector<NodeId> candidates;
  for (const Use use : graph.uses(holder)) {
    if (!Fills(graph, use)) continue;
    const std::string& name = graph.node(use.node).name;
    if (name == graph.node(holder).name + "/Assign") return use.node;
    candidates.push_back(use.node);
  }
  std::ranges::sort(candidates);
  for (const NodeId id : candidates) {
    const auto rules_out = [&](const Node& node) {
      const bool reads_holder =
          &node != &graph.node(id) && std::ranges::count(node.inputs, holder, &Value::node) > 0;
      return reads_holder || NeedsFeed(node) || node.Has(kRestores);
    };
    if (!AnyNode(graph, NeededNodes(graph, {}, {id}), rules_out)) return id;
  }
  return kNoNode;
}

}  // namespace

bool NeedsFeed(const Node& node) { return node.Has(kPlaceholder) && node.inputs.empty(); }

bool FillsResource(const Node& node) {
  // Grapnel has no spec of this op, but a model that is written must keep it.
  return Accesses(node, VariableAccess::kAssign) ||
         Accesses(node, ContainerAccess::kTable, ContainerAccess::kFill) ||
         node.op == "InitializeTableFromDataset";
}

bool IsEnqueue(const Node& node) {
  return Accesses(node, ContainerAccess::kQueue, ContainerAccess::kInsert);
}

InputPipeline FindInputPipeline(const Model& model, absl::Span<const Value> fetches,
                                absl::Span<const NodeId> targets, std::vector<Value> fed,
                                const std::vector<bool>& prepared) {
  const Graph& graph = model.module.graph;
  const absl::flat_hash_set<NodeId> fillable = FillableQueues(model);
  std::vector<Value> possible =
      PossibleCuts(graph, fillable, NeededNodes(graph, fetches, targets, fed), prepared, fed);
  std::erase_if(possible, [&fed](Value value) { return std::ranges::count(fed, value) > 0; });
  fed.insert(fed.end(), possible.begin(), possible.end());
  std::vector<bool> needed = NeededNodes(graph, fetches, targets, fed);

  InputPipeline pipeline;
  for (const Value value : possible) {
    const auto reads_it = [&](Use use) {
      return needed[use.node] && graph.node(use.node).inputs[use.index] == value;
    };
    if (std::ranges::count(fetches, value) ||
        std::ranges::any_of(graph.uses(value.node), reads_it)) {
      pipeline.cuts.push_back(value);
    }
  }
  std::vector<bool> is_started(model.queue_runners.size());
  for (bool grew = true; std::exchange(grew, false);) {
    for (size_t i = 0; i < is_started.size(); ++i) {
      const StoredQueueRunner& runner = model.queue_runners[i];
      const NodeId queue = FindNode(graph, runner.queue);
      if (is_started[i] || !fillable.contains(queue) || !needed[queue]) continue;
      is_started[i] = grew = true;
      pipeline.runners.push_back(runner);
      for (const NodeId id : EnqueueOps(graph, runner)) pipeline.enqueue_ops.push_back(id);
    }
    if (grew) needed = NeededNodes(graph, {}, pipeline.enqueue_ops);
  }
  return pipeline;
}

std::vector<std::vector<NodeId>> FindInitializers(const Model& model,
                                                  const std::vector<bool>& needed,
                                                  const std::vector<bool>& prepared) {
  const Graph& graph = model.module.graph;
  absl::flat_hash_map<NodeId, NodeId> initializer_of;
  for (const StoredVariable& variable : model.variables) {
    const NodeId initializer = FindNode(graph, variable.initializer);
    if (initializer != kNoNode) initializer_of[FindNode(graph, variable.name)] = initializer;
  }
  // How many rounds before the step each initializer must run.
  std::map<NodeId, int> lead;
  std::vector<bool> readers = needed;
  int rounds = 0;
  for (; rounds < kMaxInitRounds; ++rounds) {
    std::vector<NodeId> found;
    for (const NodeId id : graph.NodeIds()) {
      if (!NeedsFilling(graph, id, readers, prepared)) continue;
      if (!initializer_of.contains(id)) initializer_of[id] = GuessInitializer(graph, id);
      const NodeId initializer = initializer_of[id];
      if (initializer == kNoNode || readers[initializer]) continue;
      lead[initializer] = rounds;
      found.push_back(initializer);
    }
    if (found.empty()) break;
    readers = NeededNodes(graph, {}, found);
  }
  std::vector<std::vector<NodeId>> result(rounds);
  for (const auto& [initializer, round] : lead) result[rounds - 1 - round].push_back(initializer);
  std::erase(result, std::vector<NodeId>());
  return result;
}

}  // namespace grapnel

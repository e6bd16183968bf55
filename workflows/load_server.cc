#include "workflows/load_server.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "formats/meta_graph.h"
#include "grappler/request_set.h"
#include "ops/standard_ops.h"
#include "proto/serving.pb.h"
#include "session/prediction/prediction_client.h"
#include "workflows/load_requests.h"

namespace grapnel::workflows {
namespace {

// TensorFlow Serving's.
constexpr char kDefaultName[] = "default";
constexpr char kDefaultSignature[] = "serving_default";
// JSON takes several times the memory of the numbers in it.
constexpr size_t kMostEncodedBytes = size_t{512} << 20;

Status CheckLeavesServerAlone(const Scenario& scenario, const LoadTestOptions& options) {
  const RuntimeOptions of_client = {.timeout = scenario.runtime.timeout,
                                    .max_memory = scenario.runtime.max_memory};
  const ClusterOptions& cluster = scenario.cluster;
  GN_REQUIRE(scenario.runtime == of_client && scenario.passes == PassOptions() &&
                 scenario.step.init.empty() && cluster.device == "cpu" &&
                 cluster.gpu_math == ClusterOptions().gpu_math &&
                 cluster.tensorflow == TensorFlowOptions{cluster.tensorflow.python} &&
                 options.concurrency == 0 && options.batching.empty(),
             "a server of models chooses how they run, so leave out `threads`, `concurrency`, "
             "`batching`, `passes`, `config`, `device`, `init` and the like");
  return OkStatus();
}

// A graph with the server's signatures, which computes nothing. Requests are made for it as for
// any model.
StatusOr<Model> StandInFor(const proto::SignatureDefMap& signatures) {
  proto::MetaGraphDef meta_graph;
  for (const auto& entry : signatures.signature_def()) {
    auto& copy = *meta_graph.add_signature_def();
    copy.set_key(entry.key());
    *copy.mutable_value() = entry.value();
  }
  Model described{Module(StandardOps())};
  GN_RETURN_IF_ERROR(ReadMetaGraph(meta_graph, described));
  GN_REQUIRE(!described.signatures.empty(), "the server's metadata has no signature");
  Model model{Module(StandardOps())};
  model.signatures = std::move(described.signatures);
  return model;
}

// Gives the stand-in the nodes of one signature, and drops the others.
Status AddNodesOf(const std::string& name, Model& model) {
  Graph& graph = model.module.graph;
  std::erase_if(model.signatures, [&](const auto& entry) { return entry.first != name; });
  Signature& signature = model.signatures.at(name);
  Node step = {.op = "NoOp"};
  for (SignatureTensor& input : signature.inputs) {
    Node node = {graph.UniqueName(absl::StrReplaceAll(input.key, {{":", "_"}, {"^", "_"}})),
                 "Placeholder"};
    node.attrs.Set("dtype", input.dtype);
    node.attrs.Set("shape", input.shape);
    input.name = node.name + ":0";
    const StatusOr<NodeId> id = graph.AddNode(std::move(node));
    GN_RETURN_IF_ERROR(WithContext(id.status(), "input '", input.key, "'"));
    step.controls.push_back(*id);
  }
  step.name = graph.UniqueName("predict");
  signature.outputs = {{.key = step.name, .name = step.name}};
  return graph.AddNode(std::move(step)).status();
}

StatusOr<std::string> ChooseSignature(const Model& served, const std::string& given,
                                      Assumptions& assumptions) {
  std::vector<std::string> names;
  for (const auto& [name, signature] : served.signatures) names.push_back(name);
  if (!given.empty()) {
    if (served.signatures.contains(given)) return given;
    return NotFound("the served model has no signature '", given, "'; it has ",
                    absl::StrJoin(names, ", "));
  }
  const std::string chosen =
      served.signatures.contains(kDefaultSignature) ? kDefaultSignature : names[0];
  assumptions.push_back(Str("The signature is '", chosen, "'."));
  return chosen;
}

std::vector<std::string> KeysOf(const std::vector<SignatureTensor>& tensors) {
  std::vector<std::string> keys;
  for (const SignatureTensor& tensor : tensors) keys.push_back(tensor.key);
  return keys;
}

// For each of the signature's inputs that is fed, the index of its feed.
StatusOr<std::map<std::string, size_t>> FeedsByKey(const Subject& subject,
                                                   const std::string& signature) {
  const Graph& graph = subject.model.module.graph;
  const Feeds& feeds = subject.built.item.feeds;
  std::map<std::string, size_t> by_key;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const size_t before = by_key.size();
    for (const SignatureTensor& input : subject.model.signatures.at(signature).inputs) {
      if (graph.ResolveValue(input.name) == graph.ResolveValue(feeds[i].name))
        by_key[input.key] = i;
    }
    GN_REQUIRE(by_key.size() > before || IsAsset(subject.model, feeds[i].name), "'", feeds[i].name,
               "' is no input of the signature, which is all that a server of models is sent");
  }
  return by_key;
}

Status ExplainRefusal(const Status& error, const std::string& target, bool is_named) {
  if (absl::IsUnimplemented(error) && !IsHttpTarget(target)) {
    return InvalidArgument(target, " serves no models. For a server of sessions, give the model's ",
                           "file, and no `name`");
  }
  if (absl::IsNotFound(error) && !is_named)
    return NotFound(target, ": ", error.message(), "; `name` gives the model's name there");
  return WithContext(error, target);
}

// Each client connects at its first request.
LoadTarget TargetOf(const ClusterOptions& cluster, const std::string& name,
                    std::vector<std::string> encoded) {
  const auto requests = std::make_shared<const std::vector<std::string>>(std::move(encoded));
  const auto connect = [cluster, name, requests] {
    return RequestSender([&, client = std::shared_ptr<PredictionClient>()](
                             int64_t request, const Cancellation& cancellation) mutable -> Status {
      if (!client) {
        GN_ASSIGN_OR_RETURN(client, PredictionClient::Create(cluster.target, cluster.tls, name));
      }
      return client->Predict((*requests)[request], cancellation);
    });
  };
  return {.connect = connect, .requests = std::ssize(*requests)};
}

// `call` has all but the inputs.
StatusOr<std::vector<std::string>> EncodeRequests(const PredictionClient& client, PredictCall call,
                                                  const Subject& subject) {
  GN_ASSIGN_OR_RETURN(const auto feeds_by_key, FeedsByKey(subject, call.signature));
  GN_ASSIGN_OR_RETURN(HeldRequests held, HoldRequests(subject.built.item));
  std::vector<std::string> encoded;
  size_t bytes = 0;
  for (std::vector<Tensor>& feeds : held.values) {
    for (const auto& [key, index] : feeds_by_key) call.inputs[key] = feeds[index];
    feeds.clear();
    GN_ASSIGN_OR_RETURN(encoded.emplace_back(), client.Encode(call));
    bytes += encoded.back().size();
    if (bytes > kMostEncodedBytes) break;
  }
  return encoded;
}

}  // namespace

bool HasModel(const Scenario& scenario) {
  return scenario.model.loaded || !scenario.model.path.empty();
}

bool TargetServesModels(const Scenario& scenario, const LoadTestOptions& options) {
  const std::string& target = scenario.cluster.target;
  return !target.empty() && (IsHttpTarget(target) || !options.name.empty() || !HasModel(scenario));
}

StatusOr<ServerUnderLoad> ReachServer(const Setup& given, const LoadTestOptions& options) {
  Setup setup = given;
  Scenario& scenario = setup.scenario();
  const std::string& target = scenario.cluster.target;
  GN_RETURN_IF_ERROR(CheckLeavesServerAlone(scenario, options));
  ServerUnderLoad server;
  const std::string name = options.name.empty() ? kDefaultName : options.name;
  if (options.name.empty())
    server.assumptions.push_back(Str("The model's name is '", name, "'; `name` gives another."));
  GN_ASSIGN_OR_RETURN(const std::unique_ptr<PredictionClient> client,
                      PredictionClient::Create(target, scenario.cluster.tls, name));
  scenario.progress("asking " + target);
  const auto signatures = client->Signatures(Cancellation(setup.timeout_seconds()));
  if (!signatures.ok()) return ExplainRefusal(signatures.status(), target, !options.name.empty());
  StatusOr<Model> served = StandInFor(*signatures);
  GN_RETURN_IF_ERROR(WithContext(served.status(), target));

  // The server wants every input, whichever outputs are asked for.
  PredictCall call{.outputs = std::exchange(scenario.step.fetches, {})};
  GN_ASSIGN_OR_RETURN(call.signature,
                      ChooseSignature(*served, scenario.step.signature, server.assumptions));
  scenario.step.signature = call.signature;
  const std::vector<std::string> outputs = KeysOf(served->signatures.at(call.signature).outputs);
  for (const std::string& key : call.outputs) {
    GN_REQUIRE(std::ranges::count(outputs, key), "the signature has no output '", key, "'; it has ",
               absl::StrJoin(outputs, ", "));
  }
  if (!HasModel(scenario)) {
    GN_RETURN_IF_ERROR(WithContext(AddNodesOf(call.signature, *served), target));
    served->path = target;
    scenario.model.loaded = std::make_shared<const Model>(*std::move(served));
  }
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  for (const std::string& assumption : subject.built.assumptions) {
    if (!assumption.starts_with("Variables ")) server.assumptions.push_back(assumption);
  }
  GN_ASSIGN_OR_RETURN(std::vector<std::string> encoded, EncodeRequests(*client, call, subject));
  const std::shared_ptr<const RequestSet>& set = subject.built.item.requests;
  server.notes = NotesOnHeld(set.get(), encoded.size());
  server.target = TargetOf(scenario.cluster, name, std::move(encoded));
  if (set) server.target.name = std::bind_front(&RequestSet::Name, set);
  return server;
}

}  // namespace grapnel::workflows

#include "workflows/load_server.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/interrupt.h"
#include "formats/signature_def.h"
#include "ops/standard_ops.h"
#include "proto/serving.pb.h"
#include "session/prediction/prediction_client.h"
#include "workflows/load_requests.h"

namespace grapnel::workflows {
namespace {

// TensorFlow Serving's.
constexpr char kDefaultName[] = "default";
constexpr char kDefaultSignature[] = "serving_default";
constexpr char kPrefixOfLoadersSignatures[] = "__saved_model_";
// JSON takes several times the memory of the numbers in it.
constexpr int64_t kMostEncodedBytes = int64_t{256} << 20;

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

Status AddNodesOf(const std::string& name, Signature& signature, Graph& graph) {
  // Apart from every key, which a name of the graph would hide.
  const auto node_name = [&](const std::string& key) {
    return graph.UniqueName(absl::StrReplaceAll(Str(name, "/", key), {{":", "_"}, {"^", "_"}}));
  };
  std::vector<NodeId> inputs;
  for (SignatureTensor& input : signature.inputs) {
    Node node = {node_name(input.key), "Placeholder"};
    node.attrs.Set("dtype", input.dtype);
    node.attrs.Set("shape", input.shape);
    input.name = node.name + ":0";
    const StatusOr<NodeId> id = graph.AddNode(std::move(node));
    GN_RETURN_IF_ERROR(WithContext(id.status(), "input '", input.key, "'"));
    inputs.push_back(*id);
  }
  for (SignatureTensor& output : signature.outputs) {
    output.name = node_name(output.key);
    GN_RETURN_IF_ERROR(graph.AddNode({output.name, "NoOp", {}, {}, inputs}).status());
  }
  return OkStatus();
}

// A graph with the server's signatures, which computes nothing. Requests are made for it as for
// any model.
StatusOr<std::shared_ptr<const Model>> StandInFor(const proto::SignatureDefMap& signatures,
                                                  const std::string& target) {
  const auto model = std::make_shared<Model>(Module(StandardOps()));
  model->path = target;
  for (const auto& entry : signatures.signature_def()) {
    if (entry.key().starts_with(kPrefixOfLoadersSignatures)) continue;
    GN_ASSIGN_OR_RETURN(Signature signature, ImportSignature(entry.value()));
    GN_RETURN_IF_ERROR(WithContext(AddNodesOf(entry.key(), signature, model->module.graph),
                                   "signature '", entry.key(), "'"));
    model->signatures[entry.key()] = std::move(signature);
  }
  GN_REQUIRE(!model->signatures.empty(), "the server's metadata has no signature");
  return model;
}

// For each of the signature's inputs that is fed, the index of its feed. None unless the signature
// has the subject's step.
std::optional<std::map<std::string, size_t>> FeedsByKey(const Subject& subject,
                                                        const Signature& signature) {
  const Graph& graph = subject.model.module.graph;
  const GrapplerItem& item = subject.built.item;
  if (!std::ranges::equal(item.fetches, signature.outputs, {}, {}, &SignatureTensor::name))
    return std::nullopt;
  std::map<std::string, size_t> by_key;
  for (size_t i = 0; i < item.feeds.size(); ++i) {
    const std::string& name = item.feeds[i].name;
    const size_t before = by_key.size();
    for (const SignatureTensor& input : signature.inputs) {
      if (graph.ResolveValue(input.name) == graph.ResolveValue(name)) by_key[input.key] = i;
    }
    if (by_key.size() == before && !IsAsset(subject.model, name)) return std::nullopt;
  }
  return by_key;
}

// The one that the user gave or else, as logged requests may name it, one that has the step.
StatusOr<std::string> SignatureOf(const Subject& subject, const std::string& given) {
  const auto& signatures = subject.model.signatures;
  std::vector<std::string> names = {given.empty() ? kDefaultSignature : given};
  for (const auto& [name, signature] : signatures) {
    if (given.empty()) names.push_back(name);
  }
  for (const std::string& name : names) {
    if (signatures.contains(name) && FeedsByKey(subject, signatures.at(name))) return name;
  }
  return InvalidArgument("a server of models is sent only the inputs of a signature, and ",
                         signatures.empty() ? "the model has none" : "the step has others");
}

Status CheckIsServed(const PredictCall& call, const Model& served) {
  std::vector<std::string> names;
  for (const auto& [name, signature] : served.signatures) names.push_back(name);
  GN_REQUIRE(served.signatures.contains(call.signature), served.path, " has no signature '",
             call.signature, "'; it has ", absl::StrJoin(names, ", "));
  names.clear();
  for (const SignatureTensor& output : served.signatures.at(call.signature).outputs)
    names.push_back(output.key);
  for (const std::string& key : call.outputs) {
    GN_REQUIRE(std::ranges::count(names, key), "the signature has no output '", key, "'; it has ",
               absl::StrJoin(names, ", "));
  }
  return OkStatus();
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

using Encoded = std::shared_ptr<const std::vector<std::string>>;

class PolledPredictions final : public PolledSender {
 public:
  PolledPredictions(const PostEndpoint& endpoint, Encoded requests)
      : post_(endpoint), requests_(std::move(requests)) {}

  std::optional<Status> Begin(int64_t request) override {
    return post_.Begin((*requests_)[request]);
  }
  std::optional<Status> Continue() override { return post_.Continue(); }
  pollfd awaited() const override { return post_.awaited(); }

 private:
  PolledPost post_;
  const Encoded requests_;
};

// Each client connects at its first request.
std::function<RequestSender()> ConnectorTo(const ClusterOptions& cluster, const std::string& name,
                                           const Encoded& requests) {
  return [cluster, name, requests] {
    return RequestSender([&, client = std::shared_ptr<PredictionClient>()](
                             int64_t request, const Cancellation& cancellation) mutable -> Status {
      if (!client) {
        GN_ASSIGN_OR_RETURN(client, PredictionClient::Create(cluster.target, cluster.tls, name));
      }
      return client->Predict((*requests)[request], cancellation);
    });
  };
}

// A server wants even the inputs that the step does not read, unless they have defaults.
StatusOr<std::map<std::string, Tensor>> ZerosForUnread(const Subject& subject,
                                                       const Signature& signature) {
  const Graph& graph = subject.model.module.graph;
  const std::map<std::string, size_t> fed = *FeedsByKey(subject, signature);
  std::map<std::string, Tensor> zeros;
  for (const SignatureTensor& input : signature.inputs) {
    GN_ASSIGN_OR_RETURN(const Value value, graph.ResolveValue(input.name));
    const Node& node = graph.node(value.node);
    if (fed.contains(input.key) || !node.Has(kPlaceholder) || !node.inputs.empty()) continue;
    Shape shape(input.shape.dims().begin(), input.shape.dims().end());
    std::ranges::replace(shape, kUnknownDim, subject.built.batch);
    GN_ASSIGN_OR_RETURN(zeros[input.key], Tensor::Zeros(input.dtype, shape));
  }
  return zeros;
}

// `call` has all but the inputs. The sample is thinned to what fits in memory.
StatusOr<std::vector<std::string>> EncodeRequests(const PredictionClient& client, PredictCall call,
                                                  const Subject& subject, RequestSample& sample) {
  const Signature& signature = subject.model.signatures.at(call.signature);
  const std::map<std::string, size_t> feeds_by_key = *FeedsByKey(subject, signature);
  GN_ASSIGN_OR_RETURN(call.inputs, ZerosForUnread(subject, signature));
  const auto encode = [&](const RequestSample::Request& request) -> StatusOr<std::string> {
    GN_RETURN_IF_ERROR(CheckInterrupt());
    for (const auto& [key, index] : feeds_by_key) call.inputs[key] = request.feeds[index].value;
    StatusOr<std::string> encoded = client.Encode(call);
    GN_RETURN_IF_ERROR(WithRequestName(encoded.status(), subject.built.item, request.index));
    return encoded;
  };
  GN_ASSIGN_OR_RETURN(const std::string largest, encode(sample.Largest()));
  sample = sample.Thinned(kMostEncodedBytes / (std::ssize(largest) + 1) + 1);
  std::vector<std::string> encoded;
  for (int64_t i = 0; i < sample.size(); ++i) {
    GN_ASSIGN_OR_RETURN(encoded.emplace_back(), encode(sample[i]));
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
  const StatusOr<std::shared_ptr<const Model>> served = StandInFor(*signatures, target);
  GN_RETURN_IF_ERROR(WithContext(served.status(), target));

  // The server wants every input, whichever outputs are asked for.
  PredictCall call{.outputs = std::exchange(scenario.step.fetches, {})};
  if (!HasModel(scenario)) scenario.model.loaded = *served;
  GN_ASSIGN_OR_RETURN(const Subject subject, setup.Load());
  for (const std::string& assumption : subject.built.assumptions) {
    // The model's own are never loaded.
    if (!assumption.starts_with("Variables ")) server.assumptions.push_back(assumption);
  }
  GN_ASSIGN_OR_RETURN(call.signature, SignatureOf(subject, scenario.step.signature));
  GN_RETURN_IF_ERROR(CheckIsServed(call, **served));
  scenario.progress("encoding the requests");
  GN_ASSIGN_OR_RETURN(RequestSample sample, RequestSample::Of(subject.built.item));
  GN_ASSIGN_OR_RETURN(std::vector<std::string> encoded,
                      EncodeRequests(*client, call, subject, sample));
  server.has_generated_inputs = !subject.built.generated_feeds.empty();
  server.notes = NotesOn(sample);
  server.target = TargetFor(subject.built.item, sample);
  const Encoded requests = std::make_shared<const std::vector<std::string>>(std::move(encoded));
  server.target.connect = ConnectorTo(scenario.cluster, name, requests);
  const auto endpoint = client->FindEndpoint(Cancellation(setup.timeout_seconds()));
  GN_RETURN_IF_ERROR(WithContext(endpoint.status(), target));
  if (*endpoint) {
    server.target.connect_polled = [where = **endpoint, requests] {
      return std::make_unique<PolledPredictions>(where, requests);
    };
  }
  return server;
}

}  // namespace grapnel::workflows

#include "grappler/step_names.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "grappler/default_fetches.h"
#include "grappler/step_setup.h"

namespace grapnel {
namespace {

using Names = std::vector<std::string>;

Names KeysOf(const std::vector<SignatureTensor>& tensors) {
  Names keys;
  for (const SignatureTensor& tensor : tensors) keys.push_back(tensor.key);
  return keys;
}

// `role` is "input" or "output".
Status NoSuchName(const std::string& name, const char* role, const Names& keys,
                  const Names& of_graph, const Status& cause) {
  constexpr size_t kMostListed = 40;
  if (!keys.empty()) {
    return NotFound("neither the signature nor the graph has that name. The signature's ", role,
                    "s are ", ListNames(keys, kMostListed), ".", DidYouMean(name, keys));
  }
  if (of_graph.empty()) return cause;
  return NotFound(cause.message(), " The graph's ", role, "s are ",
                  ListNames(of_graph, kMostListed), ".");
}

}  // namespace

std::string ListNames(const Names& names, size_t most) {
  const std::string listed = absl::StrJoin(absl::MakeConstSpan(names).subspan(0, most), "', '");
  return Str("'", listed, "'",
             names.size() > most ? Str(" and ", names.size() - most, " more") : "");
}

const std::string& StepNames::Translate(const std::string& name,
                                        const std::vector<SignatureTensor>& tensors) const {
  const bool has_port = TensorName::Parse(name).port != TensorName::kNoPort;
  if (has_port && graph_.Find(TensorName::Parse(name).node) != kNoNode) return name;
  const auto found = std::ranges::find(tensors, name, &SignatureTensor::key);
  return found == tensors.end() ? name : found->name;
}

StatusOr<Value> StepNames::ResolveInput(const std::string& name) const {
  StatusOr<Value> value = graph_.ResolveValue(Translate(name, signature_.inputs));
  if (absl::IsNotFound(value.status())) {
    Names placeholders;
    for (const NodeId id : graph_.NodeIds()) {
      if (NeedsFeed(graph_.node(id))) placeholders.push_back(graph_.node(id).name);
    }
    value = NoSuchName(name, "input", KeysOf(signature_.inputs), placeholders, value.status());
  }
  GN_RETURN_IF_ERROR(WithContext(value.status(), "input '", name, "'"));
  return value;
}

StatusOr<std::string> StepNames::ResolveFetch(const std::string& name) const {
  const std::string& translated = Translate(name, signature_.outputs);
  const Status status = graph_.ResolveNode(translated).status();
  if (status.ok()) return translated;
  return WithContext(NoSuchName(name, "output", KeysOf(signature_.outputs),
                                DefaultFetches(graph_).value_or(Names()), status),
                     "fetch '", name, "'");
}

std::string StepNames::KeyOfInput(const std::string& tensor) const {
  const TensorName wanted = TensorName::Parse(tensor);
  for (const SignatureTensor& input : signature_.inputs) {
    const TensorName name = TensorName::Parse(input.name);
    if (name.node == wanted.node && std::max(name.port, 0) == wanted.port) return input.key;
  }
  return "";
}

std::string StepNames::OfInput(const std::string& tensor) const {
  std::string key = KeyOfInput(tensor);
  return key.empty() ? tensor : key;
}

}  // namespace grapnel

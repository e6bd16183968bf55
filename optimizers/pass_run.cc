#include "optimizers/pass_run.h"

#include <algorithm>

#include "base/clock.h"
#include "base/interrupt.h"
#include "grappler/calls.h"
#include "grappler/value_facts.h"
#include "optimizers/passes/narrow_layers.h"
#include "optimizers/rewriter.h"

namespace grapnel {

PassRun::PassRun(GrapplerItem& item, const PassSettings& settings, const PassContext& context,
                 OptimizeReport& report, PassReport& pass_report, int64_t start_nanos)
    : item_(item),
      settings_(settings),
      context_(context),
      report_(report),
      pass_report_(pass_report),
      start_nanos_(start_nanos) {}

Status PassRun::OnMainGraph(const Visitor& visit) {
  const Effects effects(module());
  Scope scope(*this, effects, nullptr);
  return visit(scope);
}

Status PassRun::ForEachGraph(const Visitor& visit) {
  const Effects effects(module());
  references_ = CountReferences(module());
  arguments_.clear();
  Scope main(*this, effects, nullptr);
  GN_RETURN_IF_ERROR(visit(main));
  for (const std::string& name : ReachableFunctions(module())) {
    auto function = std::make_shared<Function>(*module().FindFunction(name));
    const int64_t rewrites = report_.rewrites;
    Scope scope(*this, effects, function.get());
    GN_RETURN_IF_ERROR(WithContext(visit(scope), "function '", name, "'"));
    if (report_.rewrites != rewrites) module().functions[name] = std::move(function);
  }
  return OkStatus();
}

Status PassRun::ApplyRules(const Rules& rules) {
  GN_RETURN_IF_ERROR(CheckRules(rules, module().graph.ops()));
  return ForEachGraph([&](Scope& scope) { return Rewrite(scope, rules); });
}

bool PassRun::Stopped() {
  if (settings_.timeout_seconds > 0 && SecondsSince(start_nanos_) > settings_.timeout_seconds) {
    report_.timed_out = true;
  }
  return report_.timed_out || report_.rewrites == settings_.max_rewrites || !CheckInterrupt().ok();
}

bool PassRun::HasOneCaller(absl::string_view function) const {
  const auto found = references_.find(function);
  return found != references_.end() && found->second == 1;
}

std::string PassRun::AddFunction(Function function) {
  const std::string base = function.name;
  while (module().FindFunction(function.name)) {
    function.name = Str(base, "_specialized_", ++last_suffix_[base]);
  }
  for (const NodeId id : function.body.NodeIds()) {
    for (const std::string& callee : CalledFunctions(function.body.node(id))) {
      ++references_[callee];
    }
  }
  std::string name = function.name;
  module().functions[name] = std::make_shared<Function>(std::move(function));
  return name;
}

Scope::Scope(PassRun& run, const Effects& effects, Function* function)
    : run_(run),
      effects_(effects),
      function_(function),
      graph_(function ? function->body : run.module().graph),
      pins_(graph_.id_limit()) {
  function ? PinFunction() : PinItem();
}

void Scope::PinItem() {
  const GrapplerItem& item = run_.item();
  for (const std::string& name : item.fetches) Preserve(name, false);
  for (const std::string& name : item.keep) Preserve(name, true);
  for (const Feed& feed : item.feeds) AllowFeed(feed.name);
  for (const std::string& name : item.keep_feedable) AllowFeed(name);
  for (const InitStep& step : item.init) {
    Preserve(step.target, true);
    for (const Feed& feed : step.feeds) AllowFeed(feed.name);
  }
  for (const QueueRunner& runner : item.queue_runners) {
    for (const std::string& name : runner.enqueue_ops) Preserve(name, true);
    for (const std::string& name : {runner.queue, runner.close_op, runner.cancel_op}) {
      Preserve(name, true);
    }
  }
}

void Scope::PinFunction() {
  for (const NodeId id : function_->arguments) pins_[id] = {.preserved = true, .ports = 1};
  for (const NodeId id : function_->results) pins_[id].preserved = true;
  for (const auto& [name, id] : function_->control_results) pins_[id].preserved = true;
  // A call has the effects of its whole body, needed or not.
  for (const NodeId id : graph_.NodeIds()) pins_[id].preserved |= effects_.Writes(node(id));
}

NodeId Scope::Preserve(absl::string_view name, bool bare_name_is_whole) {
  const TensorName parsed = TensorName::Parse(name);
  const NodeId id = graph_.Find(parsed.node);
  if (id == kNoNode) return id;
  const int outputs = static_cast<int>(node(id).outputs.size());
  const bool is_whole = parsed.port == TensorName::kNoPort && bare_name_is_whole;
  const int last = is_whole ? outputs - 1 : std::min(std::max(parsed.port, 0), outputs - 1);
  pins_[id].preserved = true;
  pins_[id].ports = std::max(pins_[id].ports, last + 1);
  return id;
}

void Scope::AllowFeed(const std::string& name) {
  const NodeId id = Preserve(name, false);
  if (id == kNoNode) return;
  pins_[id].fed = true;
  feeds_.push_back({name});
}

bool Scope::IsFed(NodeId id) const {
  if (id < pins_.size() && pins_[id].fed) return true;
  const Node& source = node(id);
  if (!source.Has(kPlaceholder)) return false;
  // Whoever loads a written model may feed any default.
  return source.inputs.empty() || !context().target.serves_one_step();
}

bool Scope::IsUnused(NodeId id) const {
  return graph_.uses(id).empty() && graph_.control_uses(id).empty() && !IsPreserved(id);
}

bool Scope::ReadsReference(NodeId id) const {
  return std::ranges::any_of(node(id).inputs, [&](Value input) { return graph_.is_ref(input); });
}

std::vector<ValueInfo> Scope::KnownArguments() const {
  return function_ ? run_.arguments_[function_->name] : std::vector<ValueInfo>();
}

StatusOr<Shapes> Scope::InferShapes() const {
  const ShapeOptions options{.evaluator = context().evaluator, .arguments = KnownArguments()};
  GN_ASSIGN_OR_RETURN(Shapes shapes, Shapes::Infer(module(), graph_, feeds_, options));
  if (module().functions.empty()) return shapes;

  for (const NodeId id : graph_.NodeIds()) {
    const std::optional<CallSite> site = FindCallSite(module(), node(id));
    // A SavedModel's objects call its plain functions too, with arguments that are not seen here.
    if (!site || (site->kind == CallSite::Kind::kCall && !context().target.serves_one_step())) {
      continue;
    }
    for (const Function* callee : site->functions) {
      const Shapes* inside = shapes.callee(id, callee->name);
      if (!inside || !run_.HasOneCaller(callee->name)) continue;
      std::vector<ValueInfo>& arguments = run_.arguments_[callee->name];
      arguments.clear();
      for (const NodeId argument : callee->arguments) {
        ForgetSymbols(arguments.emplace_back(inside->info({argument, 0})));
      }
    }
  }
  return shapes;
}

RewriteRecord Scope::Record(absl::string_view rule, NodeId id, absl::string_view reason) const {
  return {run_.pass_report_.name, std::string(rule),
          function_ ? Str(function_->name, "/", node(id).name) : node(id).name,
          std::string(reason)};
}

bool Scope::Admit(absl::string_view rule, NodeId id) {
  if (run_.Stopped()) return false;
  ++run_.report_.rewrites;
  run_.report_.last_rewrite = Record(rule, id, "");
  ++run_.pass_report_.rewrites[run_.report_.last_rewrite.rule];
  Explain(rule, id);
  return true;
}

void Scope::Explain(absl::string_view rule, NodeId id, absl::string_view reason) {
  if (run_.settings().explain.empty()) return;
  const absl::string_view wanted = TensorName::Parse(run_.settings().explain).node;
  RewriteRecord record = Record(rule, id, reason);
  if (record.node != wanted && node(id).name != wanted &&
      std::ranges::find(node(id).origins, wanted) == node(id).origins.end()) {
    return;
  }
  std::vector<RewriteRecord>& records = run_.report_.explanations;
  const auto repeats = [&](const RewriteRecord& other) {
    return other.rule == record.rule && other.node == record.node &&
           other.declined == record.declined;
  };
  if (std::ranges::none_of(records, repeats)) records.push_back(std::move(record));
}

std::optional<bool> Scope::ChoiceOf(absl::string_view rule, NodeId id) const {
  std::optional<bool> on;
  for (const RuleChoice& choice : run_.settings().rules) {
    // A layer keeps its precision in every plan, whatever it was fused with and named after.
    const bool is_its_layer = choice.rule == rule && rule == kNarrowLayerRule &&
                              std::ranges::any_of(node(id).origins, [&](const std::string& origin) {
                                return Str(choice.site, "/").starts_with(origin + "/");
                              });
    if (is_its_layer || choice.Covers(rule, node(id).name)) on = choice.on;
  }
  return on;
}

void Scope::NoteSite(RuleSite site) {
  if (run_.settings().lists_sites) run_.report_.sites.insert(std::move(site));
}

StatusOr<NodeId> Scope::AddBeside(NodeId like, Node added) {
  added.name = graph_.UniqueName(Str(node(like).name, "/", added.op));
  added.device = node(like).device;
  if (added.origins.empty() && !added.Is("Const"_op)) added.origins = OriginsOf(node(like));
  return graph_.AddNode(std::move(added));
}

Status Scope::Redefine(NodeId id, absl::string_view op, std::vector<Value> inputs, Attrs attrs) {
  const Node& old = node(id);
  return graph_.ReplaceNode(id, {old.name, std::string(op), std::move(inputs), std::move(attrs),
                                 old.controls, old.device, old.origins});
}

void Scope::MoveUses(NodeId from, NodeId to) {
  while (!graph_.uses(from).empty()) {
    const Use use = graph_.uses(from).back();
    graph_.SetInput(use.node, use.index, {to, node(use.node).inputs[use.index].port});
  }
  MoveControlUses(from, to);
}

void Scope::MoveControlUses(NodeId from, NodeId to) {
  while (!graph_.control_uses(from).empty()) {
    const NodeId waiter = graph_.control_uses(from).back().node;
    graph_.RemoveControl(waiter, from);
    graph_.AddControl(waiter, to);
  }
}

Status Scope::Succeed(NodeId from, NodeId to) {
  if (IsPreserved(from)) {
    pins_.resize(graph_.id_limit());
    pins_[to] = std::exchange(pins_[from], {});
    if (function_) {
      for (auto& [name, id] : function_->control_results) id = id == from ? to : id;
    }
  }
  std::string name = node(from).name;
  graph_.RemoveNode(from);
  return graph_.Rename(to, std::move(name));
}

void Scope::RemoveUnused(std::vector<NodeId> ids, const std::function<void(NodeId)>& removing) {
  while (!ids.empty()) {
    const NodeId id = ids.back();
    ids.pop_back();
    if (!graph_.Contains(id) || !IsUnused(id) || (function_ && effects_.Writes(node(id)))) continue;
    if (removing) removing(id);
    ForEachSource(node(id), [&](NodeId source) { ids.push_back(source); });
    graph_.RemoveNode(id);
  }
}

std::vector<std::string> OriginsOf(const Node& node) {
  return node.origins.empty() ? std::vector{node.name} : node.origins;
}

std::vector<NodeId> SourcesOf(const Node& node) {
  std::vector<NodeId> sources;
  ForEachSource(node, [&](NodeId source) { sources.push_back(source); });
  return sources;
}

Node ConstantNode(Tensor value) {
  return {.op = "Const"_op, .attrs = {{"dtype", value.dtype()}, {"value", value}}};
}

}  // namespace grapnel

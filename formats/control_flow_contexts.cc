#include "formats/control_flow_contexts.h"

#include <set>

#include "proto/model.pb.h"

namespace grapnel {
namespace {

// The parser bounds the depth.
void Gather(const proto::ControlFlowContextDef& context, std::set<std::string>& names) {
  const proto::CondContextDef& branch = context.cond_ctxt();
  const proto::WhileContextDef& loop = context.while_ctxt();
  names.insert({branch.pred_name(), branch.pivot_name(), loop.pivot_name(),
                loop.pivot_for_pred_name(), loop.pivot_for_body_name(),
                loop.maximum_iterations_name()});
  for (const auto* list : {&loop.loop_exit_names(), &loop.loop_enter_names()}) {
    names.insert(list->begin(), list->end());
  }
  for (const proto::ValuesDef* values : {&branch.values_def(), &loop.values_def()}) {
    names.insert(values->values().begin(), values->values().end());
    for (const auto& entry : values->external_values()) names.insert({entry.key(), entry.value()});
  }
  for (const auto* nested : {&branch.nested_contexts(), &loop.nested_contexts()}) {
    for (const proto::ControlFlowContextDef& inner : *nested) Gather(inner, names);
  }
}

}  // namespace

bool HoldsControlFlowContexts(const std::string& collection) {
  return collection == "cond_context" || collection == "while_context";
}

std::vector<std::string> TensorsInControlFlowContexts(const proto::MetaGraphDef& meta_graph) {
  std::set<std::string> names;
  for (const auto& entry : meta_graph.collection_def()) {
    if (!HoldsControlFlowContexts(entry.key())) continue;
    for (const std::string& member : entry.value().bytes_list().value()) {
      proto::ControlFlowContextDef context;
      const bool is_parsed = entry.key() == "cond_context"
                                 ? context.mutable_cond_ctxt()->ParseFromString(member)
                                 : context.mutable_while_ctxt()->ParseFromString(member);
      if (is_parsed) Gather(context, names);
    }
  }
  names.erase("");
  return {names.begin(), names.end()};
}

}  // namespace grapnel

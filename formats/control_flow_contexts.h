// The collections by which TensorFlow builds gradients through version 1 branches and loops. They
// list every tensor within one.
#pragma once

#include <string>
#include <vector>

namespace grapnel {
namespace proto {
class MetaGraphDef;
}  // namespace proto

bool HoldsControlFlowContexts(const std::string& collection);

// Each once.
std::vector<std::string> TensorsInControlFlowContexts(const proto::MetaGraphDef& meta_graph);

}  // namespace grapnel

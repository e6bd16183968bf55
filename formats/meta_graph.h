// What a MetaGraph says beside its graph.
#pragma once

#include "formats/model.h"
#include "proto/model.pb.h"

namespace grapnel {

// The parts of a SavedModel's folder.
inline constexpr const char* kSavedModelBinary = "saved_model.pb";
inline constexpr const char* kSavedModelText = "saved_model.pbtxt";
inline constexpr const char* kFingerprintFile = "fingerprint.pb";
inline constexpr const char* kVariablesFolder = "variables";
inline constexpr const char* kVariablesPrefix = "variables/variables";
inline constexpr const char* kAssetsFolder = "assets";

// In `Model::collections`, also where it is stored as a signature.
inline constexpr const char* kTrainOpCollection = "saved_model_train_op";

// Fills in everything of `model` that `meta_graph` holds, other than the module. Asset paths are
// left relative to the assets' folder.
Status ReadMetaGraph(const proto::MetaGraphDef& meta_graph, Model& model);

// Removes what TensorFlow's loaders would look for in `graph` and not find.
void DropStaleCollections(const Graph& graph, proto::MetaGraphDef& meta_graph);

// TensorFlow's Python loaders want each resource variable of a collection to name a read of it.
// This adds one to `graph` for those whose read became a constant.
Status RestoreVariableSnapshots(Graph& graph, proto::MetaGraphDef& meta_graph);

// Has the loaders run `init_ops` after restoring, unless the MetaGraph names such ops already.
void AddMainOp(const std::vector<std::string>& init_ops, proto::MetaGraphDef& meta_graph);

}  // namespace grapnel

// The workflows that describe, and run nothing.
#pragma once

#include <string>
#include <vector>

#include "grappler/summary.h"
#include "workflows/scenario.h"

namespace grapnel::workflows {

struct StepTensor {
  std::string name;        // Its signature key, where it has one.
  bool is_target = false;  // An op that is only run, and so has no type.
  DType dtype = DType::kInvalid;
  PartialShape shape;
  std::string tensor;  // Its name in the graph.
};

struct InspectResult {
  Assumptions assumptions;
  ModelFormat format = ModelFormat::kGraphDef;
  int node_count = 0;  // Of the main graph, as stored.
  size_t function_count = 0;
  std::vector<std::string> tags;
  std::vector<std::string> signatures;
  std::vector<StepTensor> inputs;
  std::vector<StepTensor> fetches;
  ModelSummary summary;
  std::vector<std::string> unsupported_ops;
};

StatusOr<InspectResult> Inspect(const Scenario& scenario);

struct LocalDevice {
  std::string name;
  std::string type;
  std::string model;
  int64_t cores = 0;
  int64_t memory_bytes = 0;
  std::string instruction_set;
};

struct CatalogDevice {
  std::string name;
  std::string type;
  double gflops = 0;  // In float32.
  double memory_bytes = 0;
  double gigabytes_per_second = 0;
  bool is_fitted = false;  // To measurements, rather than taken from a data sheet.
  std::string source;
};

struct DeviceList {
  std::vector<LocalDevice> devices;
  std::vector<CatalogDevice> catalog;  // For simulations.
};

// AllPasses, in optimizers/pipeline.h, lists the passes.
StatusOr<DeviceList> ListDevices();

}  // namespace grapnel::workflows

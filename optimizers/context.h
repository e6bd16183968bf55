// What passes know beside the graph.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/evaluator.h"

namespace grapnel {

struct Machine;

enum class Target {
  kPortable,  // Stock TensorFlow ops only.
  kNative,    // Grapnel's fused ops too.
};

struct PassContext {
  bool HasGpu() const;
  // The measured time of the node or, failing that, of those it came from. Negative where unknown.
  double MeasuredMicros(const Node& node) const;

  const Evaluator* evaluator = nullptr;  // Without one, no value is computed ahead of time.
  Target target = Target::kPortable;
  // Where the graph will run, as in "/device:GPU:0". Empty stands for one CPU.
  std::vector<std::string> devices;
  const Machine* machine = nullptr;  // Their speeds, for placement. Optional.
  // Measured times by node name. Optional.
  std::map<std::string, double> node_micros;
  // By the variable's node name. Reads of these variables become constants.
  std::map<std::string, Tensor> variable_values;
  // Whether every later feed has the shape of its example. Never true for a model to be written.
  bool rely_on_feed_shapes = false;
  // For an edit that the user asked for, ahead of the passes: it may change gradients and any
  // function, and leaves it to the passes to shield the result from Grappler.
  bool is_transform = false;
};

}  // namespace grapnel

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "graph/module.h"

namespace grapnel {

class RequestSet;

struct Feed {
  std::string name;  // "x" or "x:0".
  Tensor value;      // An example. It may be invalid where the item is only optimized.
};
using Feeds = std::vector<Feed>;

// An op to run once before the first step, with what it must be fed: a checkpoint's path, assets.
struct InitStep {
  std::string target;
  Feeds feeds;
};

struct QueueRunner {
  std::string queue;
  std::vector<std::string> enqueue_ops;
  std::string close_op;
  std::string cancel_op;
};

// A graph and what its user does with it: the unit that clusters run and passes rewrite.
struct GrapplerItem {
  explicit GrapplerItem(Module graph_module) : module(std::move(graph_module)) {}

  Module module;
  Feeds feeds;
  // Tensor names. A bare name of a node without outputs, or "^name", is run as a target.
  std::vector<std::string> fetches;
  std::vector<InitStep> init;  // In order.
  std::vector<QueueRunner> queue_runners;
  // More tensors or nodes that callers name, and so must keep their name, ports and meaning: other
  // signatures' outputs, the saver's nodes, collections.
  std::vector<std::string> keep;
  // More tensors that callers may feed: other signatures' inputs, the saver's file name, assets.
  std::vector<std::string> keep_feedable;
  // Whether callers may also call the functions by name, as tf.saved_model.load does.
  bool keep_functions = false;
  // Init ops get this long on top of a cluster's timeout.
  double expected_init_seconds = 0;
  // The user's own values for `feeds`, which hold the first request's. Null where there are none.
  std::shared_ptr<const RequestSet> requests;
};

}  // namespace grapnel

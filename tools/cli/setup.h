// From flags to the item, passes and cluster that a command works with.
#pragma once

#include "costs/cost_graph.h"
#include "experiments/ab.h"
#include "grappler/item_builder.h"
#include "tools/cli/flags.h"

namespace grapnel {

struct Subject {
  Model model;
  BuiltItem built;
};

// `generate_values` is as in ItemRequest.
StatusOr<Subject> LoadSubject(const std::string& path, const Flags& flags,
                              bool generate_values = true);

// The --config file, or the defaults.
StatusOr<proto::ConfigProto> ConfigOf(const Flags& flags);
// In seconds: --timeout, the config's, or the default. 0 is none.
StatusOr<double> TimeoutOf(const Flags& flags);
// The config's passes, with `spec` and --fast-math laid over them.
StatusOr<PassSettings> PassesOf(const Flags& flags, const std::optional<std::string>& spec);

// Merges saved cost graphs.
StatusOr<MeasuredCosts> ReadCosts(const std::vector<std::string>& paths);

// Gives a cluster the config, and then the flags.
Status Configure(const Flags& flags, Cluster& cluster);
// This machine, configured and provisioned.
StatusOr<std::unique_ptr<Cluster>> MakeLocalCluster(const Flags& flags);
// What --device names for a simulation; "cpu" and "gpu" stand for usual ones from the catalog.
StatusOr<Machine> MachineOf(const std::string& device);
// That machine, configured and provisioned.
StatusOr<std::unique_ptr<Cluster>> MakeVirtualCluster(const Flags& flags);
// The remote one under --target, the virtual one under --simulate, and else the local one.
StatusOr<std::unique_ptr<Cluster>> MakeCluster(const Flags& flags);

// Makes such clusters, which do not trace. `flags` must outlive it.
ClusterFactory ComparisonFactory(const Flags& flags);
AbOptions AbOptionsOf(const Flags& flags);

// The first dimension of the first input that has one.
int64_t BatchOf(const GrapplerItem& item);

}  // namespace grapnel

// The commands that rewrite a model, and that judge rewrites.
#include "commands/definitions.h"
#include "commands/runtime_options.h"
#include "workflows/compare.h"
#include "workflows/optimize.h"

namespace grapnel::commands {

void DefineOptimize(Command& command) {
  workflows::OptimizeRequest& request = Bind(command, workflows::Optimize);
  workflows::Transforms& transforms = request.transforms;
  OptionTable& options = command.options;
  AddRunningScenario(command, request.scenario);
  options.Find("device")->help =
      "What the model will run on: cpu, gpu, a catalog name or a profile file";
  AddOutput(options, request.output,
            "A GraphDef (.pb, .pbtxt), a MetaGraph (.meta), or a SavedModel folder")
      .Required(Option::Need::kOnCommandLine);
  options.Switch("freeze", transforms.freeze,
                 "Turns the variables that the step only reads into constants");
  options.Switch("verify", request.verify,
                 "Runs the files in TensorFlow first, and fails where results differ");
  AddTolerance(options, request.tolerance);
  options.Text("explain", request.explain,
               "Says which rules changed this node or declined, and why");
  options.Switch("measure", request.measure,
                 "Times the step's nodes first, for the passes to choose by");
  options
      .Texts("costs", request.costs, "A saved cost graph, for the passes to choose by; repeatable")
      .Excludes("measure");
  options.Switch("strip_unused", transforms.strip_unused,
                 "Turns fed tensors into placeholders, and drops all that is then unneeded");
  options.Switch("remove_training_nodes", transforms.remove_training_nodes,
                 "Removes assertions, checks, printing and gradient markers");
  options.Switch("remove_devices", transforms.remove_devices, "Clears devices and colocations");
  options.Entries("rename", "OLD=NEW", "Renames a node of a GraphDef", [&](const Entry& names) {
    transforms.renames.push_back({names.key, ToText(names.value)});
    return OkStatus();
  });
  options.Entries("fix_shape", "NAME=SIZES", "The written model takes only this shape: x=1,?,?,3",
                  [&](const Entry& input) -> Status {
                    GN_ASSIGN_OR_RETURN(const PartialShape shape, ToPartialShape(input.value));
                    transforms.fix_shapes.push_back({input.key, shape});
                    return OkStatus();
                  });
  options.Choice("weight_bits", {"8", "16"}, "Stores weights in fewer bits",
                 [&](size_t index) { transforms.weight_bits = index == 0 ? 8 : 16; });
}

void DefineAb(Command& command) {
  workflows::AbTestRequest& request = Bind(command, workflows::AbTest);
  workflows::Scenario& scenario = request.scenario;
  auto& other = command.Own<workflows::ModelSource>();
  OptionTable& options = command.options;
  AddRunningScenario(command, scenario);
  command.models.push_back(&other);
  options.Text("a", request.a, "The first side's passes (none; with two models, default)");
  options.Text("b", request.b, "The second side's passes (default)");
  AddSideOptions(options, "a_with", request.a_with,
                 "A setting of the first side's own: runtime=tensorflow; repeatable");
  AddSideOptions(options, "b_with", request.b_with, "The same for the second: xla=on, threads=4");
  options.Switch("each", request.each, "Prices each of the second side's passes by leaving it out")
      .Excludes("a");
  options.Switch("simulate", scenario.cluster.simulate, "Compares predicted times on --device");
  options.Number("max_slowdown", request.max_slowdown,
                 "Fails where the second side is surely slower by more than this percentage");
  AddTolerance(options, request.tolerance);
  options.Number("budget", request.budget, "About how many seconds to spend");
  AddTargetOptions(options, scenario.cluster).Excludes("simulate").Excludes("each");
  AddSimulatorOptions(options, scenario.cluster.simulator);

  command.finish_request = [&]() -> Status {
    if (other.path.empty() && !other.loaded) return OkStatus();
    GN_REQUIRE(!request.each, "`each` excludes a second model");
    other.tags = scenario.model.tags;
    other.checkpoint = scenario.model.checkpoint;
    request.other = other;
    return OkStatus();
  };
}

void DefineVerify(Command& command) {
  workflows::VerifyRequest& request = Bind(command, workflows::Verify);
  AddRunningScenario(command, request.scenario);
  AddTolerance(command.options, request.tolerance);
  AddTargetOptions(command.options, request.scenario.cluster);
}

void DefineTune(Command& command) {
  workflows::TuneRequest& request = Bind(command, workflows::Tune);
  AddRunningScenario(command, request.scenario);
  AddOutput(command.options, request.output,
            "Writes them as a ConfigProto, for --config; for TensorFlow, the winning model");
  command.options.Switch("freeze", request.freeze, "For TensorFlow: searches among frozen models");
  AddTolerance(command.options, request.tolerance);
  command.options.Number("budget", request.budget, "About how many seconds to spend");
}

}  // namespace grapnel::commands

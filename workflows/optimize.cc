#include "workflows/optimize.h"

#include <algorithm>
#include <utility>

#include "base/interrupt.h"
#include "clusters/tensorflow/child_process.h"
#include "engine/callable.h"
#include "formats/files.h"
#include "formats/model_files.h"
#include "workflows/overwrites.h"
#include "workflows/precision.h"
#include "workflows/rewrite_model.h"
#include "workflows/written_model.h"

namespace grapnel::workflows {
namespace {

std::shared_ptr<const Model> WithModule(Model model, const Module& module) {
  const auto old_functions = std::exchange(model.module, module).functions;
  if (model.format == ModelFormat::kGraphDef) {
    // Its variables are frozen.
    model.checkpoint.clear();
    model.saver.reset();
  } else {
    // A SavedModel's object graph names functions that nothing calls.
    model.module.functions.insert(old_functions.begin(), old_functions.end());
  }
  model.stored_node_count = model.module.graph.node_count();
  return std::make_shared<const Model>(std::move(model));
}

Status CheckNodeExists(const Module& module, const std::string& name) {
  for (const auto& [function_name, function] : module.functions) {
    const std::string prefix = function_name + "/";
    if (name.starts_with(prefix) && function->body.Find(name.substr(prefix.size())) != kNoNode)
      return OkStatus();
  }
  return module.graph.ResolveNode(name).status();
}

Status CheckOutput(const OptimizeRequest& request) {
  InputFiles inputs(request.scenario);
  inputs.Add(request.costs);
  inputs.AllowRewriting(request.scenario.model, request.output);
  return inputs.CheckSparedBy({request.output});
}

Status CheckVerification(const OptimizeRequest& request, const Setup& setup) {
  const TensorFlowOptions& tensorflow = request.scenario.cluster.tensorflow;
  GN_REQUIRE(
      request.verify || request.measure || tensorflow == TensorFlowOptions{tensorflow.python},
      "TensorFlow's settings need `verify` or `measure`, since nothing else runs it");
  GN_REQUIRE(request.verify || request.tolerance == kDefaultTolerance,
             "`tolerance` needs `verify`");
  GN_REQUIRE(!request.verify || request.transforms.renames.empty(), "`verify` excludes `rename`");
  GN_REQUIRE(!request.verify || setup.scenario().cluster.device == "cpu",
             "`verify` runs TensorFlow on the CPU, so it excludes another `device`");
  return OkStatus();
}

Status Save(const Subject& subject, const std::string& path) {
  const GrapplerItem& item = subject.built.item;
  return SaveModel(subject.model, item.module, path, {NamesOf(item.feeds), item.fetches});
}

// In a folder of its own, since the output may replace the original.
Status VerifyFiles(const Subject& subject, const OptimizeRequest& request, const Setup& setup,
                   OptimizeResult& result) {
  GN_ASSIGN_OR_RETURN(const auto folder, TemporaryFolder::Create());
  const std::string path = JoinPath(folder->path(), Str("model", ExtensionOf(result.format)));
  GN_RETURN_IF_ERROR(Save(subject, path));
  return CheckWrittenModel(setup, request, path, result);
}

}  // namespace

bool OptimizeResult::passed() const {
  return std::ranges::all_of(checks, &Comparison::match, &LoaderCheck::outputs);
}

StatusOr<OptimizeResult> Optimize(const OptimizeRequest& request) {
  GN_ASSIGN_OR_RETURN(const Setup setup, Setup::Create(request.scenario));
  GN_RETURN_IF_ERROR(
      RequireFloat32(setup, "a written model; `weight_bits` makes its file smaller"));
  GN_RETURN_IF_ERROR(CheckOutput(request));
  GN_RETURN_IF_ERROR(CheckVerification(request, setup));
  GN_ASSIGN_OR_RETURN(PassSettings passes, setup.Passes());
  const bool places = passes.Has("placement");  // It simulates a step, and so needs inputs.
  GN_ASSIGN_OR_RETURN(Subject subject, setup.Load(request.scenario.model,
                                                  /*generate_values=*/places || request.measure));
  const GrapplerItem& item = subject.built.item;
  const bool writes = !request.output.empty();
  if (writes || request.transforms.freeze) GN_RETURN_IF_ERROR(CheckHasWeights(subject.model));
  passes.explain = std::string(TensorName::Parse(request.explain).node);
  if (!request.explain.empty()) GN_RETURN_IF_ERROR(CheckNodeExists(item.module, passes.explain));

  OptimizeResult result{.format = writes ? FormatForPath(request.output) : subject.model.format,
                        .output = request.output,
                        .explained = request.explain};
  GN_RETURN_IF_ERROR(RewriteModel(subject, passes, request, setup, result));
  result.assumptions = subject.built.assumptions;
  GN_RETURN_IF_ERROR(CheckInterrupt());
  if (request.verify) GN_RETURN_IF_ERROR(VerifyFiles(subject, request, setup, result));
  if (!result.passed()) {
    result.output.clear();
  } else if (writes) {
    setup.scenario().progress("writing " + request.output);
    GN_RETURN_IF_ERROR(Save(subject, request.output));
  } else {
    result.model = WithModule(std::move(subject.model), item.module);
  }
  return result;
}

}  // namespace grapnel::workflows

// Each command's options and workflow.
#pragma once

#include "commands/shared_options.h"

namespace grapnel::commands {

void DefineInspect(Command& command);
void DefineRun(Command& command);
void DefineMeasure(Command& command);
void DefineLoad(Command& command);
void DefineSimulate(Command& command);
void DefineCalibrate(Command& command);
void DefineOptimize(Command& command);
void DefineAb(Command& command);
void DefineVerify(Command& command);
void DefineTune(Command& command);
void DefineReport(Command& command);
void DefineCheck(Command& command);

template <typename Result>
StatusOr<Reply> ReplyWith(const StatusOr<Result>& result, const Command& command) {
  GN_RETURN_IF_ERROR(result.status());
  Reply reply{workflows::Render(*result, command.rendering)};
  if constexpr (requires { result->passed(); }) reply.check_failed = !result->passed();
  if constexpr (std::is_same_v<Result, workflows::OptimizeResult>) reply.model = result->model;
  if constexpr (std::is_same_v<Result, workflows::RunResult>) {
    for (const auto& output : result->outputs) reply.outputs.push_back(output.value);
  }
  return reply;
}

// Gives the command the workflow, and a request for it.
template <typename Result, typename Request>
Request& Bind(Command& command, StatusOr<Result> (*workflow)(const Request&)) {
  Request& request = command.Own<Request>();
  command.run = [&command, &request, workflow] { return ReplyWith(workflow(request), command); };
  return request;
}

}  // namespace grapnel::commands

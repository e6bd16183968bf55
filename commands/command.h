// The workflows by name, for front ends that are given names: the command line and the bindings.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "commands/options.h"
#include "workflows/render/render.h"
#include "workflows/scenario.h"

namespace grapnel::commands {

struct Reply {
  workflows::Answer answer;
  bool check_failed = false;           // Outputs differ, or a budget is exceeded.
  std::vector<Tensor> outputs;         // Of `run`.
  std::shared_ptr<const Model> model;  // What `optimize` made and did not write.
};

enum class AnswerFormat : uint8_t { kText, kJson, kCsv, kMarkdown };

// One use of a command: a request, the options that fill it, and the workflow that takes it.
class Command {
 public:
  // With the options of every command, which are about its answer.
  Command(std::string command_name, std::string what_it_does);
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;

  // A request, or a part of one, that lasts as long as this does.
  template <typename Request>
  Request& Own() {
    const auto request = std::make_shared<Request>();
    owned_.push_back(request);
    return *request;
  }

  // Once the options are set: checks that they go together, and completes the request.
  Status Finish();
  StatusOr<Reply> Run();
  // As `format` and `table` ask.
  StatusOr<std::string> Format(const workflows::Answer& answer) const;

  const std::string name;
  const std::string description;
  std::string model_help = "A GraphDef, MetaGraph or SavedModel";
  OptionTable options;
  workflows::Scenario* scenario = nullptr;      // The request's, if it has one.
  std::vector<workflows::ModelSource*> models;  // That it can take; it needs the first.
  bool model_is_optional = false;               // Unless this is set.
  bool runs_in_one_session = false;             // So that a SharedCluster's can serve.
  bool answers_when_interrupted = false;        // With what it has found so far.
  std::function<Status()> finish_request;       // What needs all of the options. May be empty.
  std::function<StatusOr<Reply>()> run;

  workflows::RenderOptions rendering;
  bool json = false;
  AnswerFormat format = AnswerFormat::kText;
  std::string table;

 private:
  std::vector<std::shared_ptr<void>> owned_;
};

}  // namespace grapnel::commands

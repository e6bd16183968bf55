#include "commands/command.h"

#include <new>

#include "absl/strings/match.h"
#include "workflows/display/export.h"

namespace grapnel::commands {
namespace {

bool LacksKernel(const Status& error, const workflows::ClusterOptions& cluster) {
  return absl::IsUnimplemented(error) && absl::StrContains(error.message(), "no kernel") &&
         cluster.runtime == workflows::Runtime::kGrapnel && cluster.target.empty();
}

}  // namespace

Command::Command(std::string command_name, std::string what_it_does)
    : name(std::move(command_name)), description(std::move(what_it_does)) {
  options.Switch("json", json, "Prints one JSON object");
  options
      .Choice("format", {"text", "json", "csv", "markdown"}, "How to print the answer",
              [this](size_t index) { format = static_cast<AnswerFormat>(index); })
      .Excludes("json");
  options.Text("table", table, "Chooses one table of CSV or Markdown, by its JSON key");
}

Status Command::Finish() {
  GN_RETURN_IF_ERROR(options.Check());
  return finish_request ? finish_request() : OkStatus();
}

StatusOr<Reply> Command::Run() {
  try {
    StatusOr<Reply> reply = run();
    if (!scenario || !options.Find("runtime") || !LacksKernel(reply.status(), scenario->cluster))
      return reply;
    return Unimplemented(reply.status().message(),
                         "; `runtime=tensorflow` runs the model in your own TensorFlow");
  } catch (const std::bad_alloc&) {
    return ResourceExhausted("out of memory");
  }
}

StatusOr<std::string> Command::Format(const workflows::Answer& answer) const {
  if (json || format == AnswerFormat::kJson) return JsonText(answer.json) + "\n";
  if (format == AnswerFormat::kCsv) return ToCsv(answer.json, table);
  if (format == AnswerFormat::kMarkdown) return ToMarkdown(answer.json, table, rendering.top);
  return answer.text.ToString();
}

}  // namespace grapnel::commands

#include "tools/cli/commands.h"

#include <cstdio>

#include "base/interrupt.h"
#include "base/version.h"
#include "bindings/c/boundary.h"
#include "tools/cli/command_line.h"
#include "tools/cli/in_memory.h"

namespace grapnel::c {
namespace {

struct Request {
  std::vector<std::string> flags;
  std::vector<std::string> models;
  InMemory in_memory;
};

struct Reply {
  Answer answer;
  std::string json;
};

// Answers and errors call a model by its path, where that tells it from the others and from a flag.
void AddModel(const grapnel_graph& graph, Request& request) {
  std::string name = graph.model->path;
  if (name.empty() || name[0] == '-' || request.in_memory.models.contains(name)) {
    name = Str("graph ", request.models.size() + 1);
  }
  request.in_memory.models[name] = graph.model;
  request.models.push_back(name);
}

StatusOr<Reply> Execute(const std::string& name, const Request& request,
                        const Cancellation& cancellation) {
  std::vector<std::string> words = {name};
  words.insert(words.end(), request.models.begin(), request.models.end());
  words.insert(words.end(), request.flags.begin(), request.flags.end());

  const InterruptScope scope(&cancellation);
  StatusOr<Answer> answer = CallCommand(words, request.in_memory);
  // Some commands take a failed step as a finding, which a cancelled one is not.
  GN_RETURN_IF_ERROR(cancellation.Check());
  GN_RETURN_IF_ERROR(answer.status());
  std::string json = JsonText(answer->json);
  return Reply{*std::move(answer), std::move(json)};
}

}  // namespace
}  // namespace grapnel::c

struct grapnel_request {
  grapnel::c::Request value;
};

struct grapnel_answer {
  grapnel::c::Reply value;
};

namespace grapnel::c {
extern "C" {

grapnel_status* grapnel_request_new(const grapnel_graph* graph, grapnel_request** out) {
  return Produce(out, [&]() -> StatusOr<Request> {
    Request request;
    if (graph) AddModel(*graph, request);
    return request;
  });
}

grapnel_status* grapnel_request_add_graph(grapnel_request* request, const grapnel_graph* graph) {
  return Guard([&]() -> Status {
    GN_REQUIRE_POINTER(request);
    GN_REQUIRE_POINTER(graph);
    AddModel(*graph, request->value);
    return OkStatus();
  });
}

grapnel_status* grapnel_request_add_flag(grapnel_request* request, const char* flag,
                                         const char* value) {
  return Guard([&]() -> Status {
    GN_REQUIRE_POINTER(request);
    GN_REQUIRE(flag && flag[0] == '-', "a flag begins with '-', unlike '", OrEmpty(flag), "'");
    request->value.flags.emplace_back(flag);
    if (value) request->value.flags.emplace_back(value);
    return OkStatus();
  });
}

grapnel_status* grapnel_request_add_input(grapnel_request* request, const char* name,
                                          const grapnel_tensor* value) {
  return Guard([&]() -> Status {
    GN_REQUIRE_POINTER(request);
    GN_REQUIRE_POINTER(name);
    GN_REQUIRE_POINTER(value);
    request->value.in_memory.inputs.push_back({name, value->value});
    return OkStatus();
  });
}

grapnel_status* grapnel_request_set_config(grapnel_request* request, const void* data,
                                           size_t size) {
  return Guard([&]() -> Status {
    GN_REQUIRE_POINTER(request);
    GN_ASSIGN_OR_RETURN(const auto config, ConfigAt(data, size));
    request->value.in_memory.config = config.value_or(proto::ConfigProto());
    return OkStatus();
  });
}

void grapnel_request_free(grapnel_request* request) { delete request; }

grapnel_status* grapnel_command(const char* name, const grapnel_request* request,
                                const grapnel_cancellation* cancellation, grapnel_answer** out) {
  return Produce(out, [&]() -> StatusOr<Reply> {
    GN_REQUIRE_POINTER(name);
    GN_REQUIRE_POINTER(request);
    return Execute(name, request->value, TokenOf(cancellation));
  });
}

grapnel_status* grapnel_measure(const grapnel_request* request,
                                const grapnel_cancellation* cancellation, grapnel_answer** out) {
  return grapnel_command("measure", request, cancellation, out);
}

grapnel_status* grapnel_simulate(const grapnel_request* request,
                                 const grapnel_cancellation* cancellation, grapnel_answer** out) {
  return grapnel_command("simulate", request, cancellation, out);
}

grapnel_status* grapnel_optimize(const grapnel_request* request,
                                 const grapnel_cancellation* cancellation, grapnel_answer** out) {
  return grapnel_command("optimize", request, cancellation, out);
}

const char* grapnel_answer_json(const grapnel_answer* answer) { return answer->value.json.c_str(); }

const char* grapnel_answer_text(const grapnel_answer* answer) {
  return answer->value.answer.text.ToString().c_str();
}

bool grapnel_answer_check_failed(const grapnel_answer* answer) {
  return answer->value.answer.check_failed;
}

grapnel_status* grapnel_answer_output(const grapnel_answer* answer, size_t index,
                                      grapnel_tensor** out) {
  return Produce(out, [&]() -> StatusOr<Tensor> {
    GN_REQUIRE_POINTER(answer);
    const std::vector<Tensor>& outputs = answer->value.answer.outputs;
    if (index < outputs.size()) return outputs[index];
    return OutOfRange("the answer has ", outputs.size(), " outputs, so no output ", index);
  });
}

grapnel_status* grapnel_answer_graph(const grapnel_answer* answer, grapnel_graph** out) {
  return Produce(out, [&]() -> StatusOr<std::shared_ptr<const Model>> {
    GN_REQUIRE_POINTER(answer);
    if (answer->value.answer.model) return answer->value.answer.model;
    return FailedPrecondition("only the answer of `optimize` without --output holds a graph");
  });
}

void grapnel_answer_free(grapnel_answer* answer) { delete answer; }

const char* grapnel_version(void) { return kVersion; }

int grapnel_main(int argc, const char* const* argv) {
  int exit_status = 3;  // The run failed.
  grapnel_status* escaped = Guard([&] {
    exit_status = RunCommandLine(argc, argv);
    return OkStatus();
  });
  if (escaped) std::fprintf(stderr, "grapnel: %s\n", grapnel_status_message(escaped));
  grapnel_status_free(escaped);
  return exit_status;
}

}  // extern "C"
}  // namespace grapnel::c

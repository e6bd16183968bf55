#include "clusters/tensorflow/worker_model.h"

#include "base/interrupt.h"
#include "engine/callable.h"
#include "session/remote/tensorflow_trace.h"

namespace grapnel {
namespace {

// worker.py's BURST_NANOS.
constexpr double kBurstSeconds = 0.1;

}  // namespace

StatusOr<std::unique_ptr<WorkerModel>> WorkerModel::Open(std::shared_ptr<TensorFlowWorker> worker,
                                                         const WorkerMessage& request,
                                                         double timeout_seconds,
                                                         double load_seconds) {
  StatusOr<WorkerMessage> reply = worker->Call(request, load_seconds);
  GN_RETURN_IF_ERROR(WithContext(reply.status(), "loading the model"));
  GN_ASSIGN_OR_RETURN(const int64_t id, reply->TakeNumber());
  return std::unique_ptr<WorkerModel>(new WorkerModel(std::move(worker), id, timeout_seconds));
}

WorkerModel::~WorkerModel() {
  // A process that nothing else holds is about to be killed, which is quicker.
  if (worker_.use_count() > 1) worker_->Call(Request("close"), WithTimeToLoad(1)).IgnoreError();
}

WorkerMessage WorkerModel::Request(const char* method) const {
  return WorkerMessage().Add(method).AddNumber(id_);
}

StatusOr<WorkerMessage> WorkerModel::Request(const char* method, const Feeds& feeds,
                                             const std::vector<std::string>& fetches) const {
  WorkerMessage request = Request(method);
  GN_RETURN_IF_ERROR(request.AddList(NamesOf(feeds)).AddTensors(ValuesOf(feeds)));
  request.AddList(fetches);
  return request;
}

Status WorkerModel::Prepare(const Feeds& feeds, const std::vector<std::string>& fetches,
                            int warmup_steps) {
  is_prepared_ = false;
  GN_ASSIGN_OR_RETURN(const WorkerMessage request, Request("prepare", feeds, fetches));
  GN_RETURN_IF_ERROR(worker_->Call(request, WithTimeToLoad(timeout_seconds_)).status());
  is_prepared_ = true;
  fetch_count_ = fetches.size();
  if (!is_warm_) GN_RETURN_IF_ERROR(TimeSteps(warmup_steps).status());
  is_warm_ = true;
  return OkStatus();
}

StatusOr<WorkerMessage> WorkerModel::RunSteps(const WorkerMessage& request, double extra_seconds) {
  if (!is_prepared_) return FailedPrecondition("no step is prepared");
  StatusOr<WorkerMessage> reply = worker_->Call(
      request, timeout_seconds_ > 0 ? timeout_seconds_ + extra_seconds : 0, /*shows_output=*/true);
  if (absl::IsDeadlineExceeded(reply.status()) && !is_alive())
    return DeadlineExceeded("the step timed out after ", timeout_seconds_, " s (`timeout`)");
  return reply;
}

StatusOr<StepResult> WorkerModel::TakeResult(WorkerMessage& reply) const {
  GN_ASSIGN_OR_RETURN(const int64_t nanos, reply.TakeNumber());
  StepResult result{.micros = static_cast<double>(nanos) / 1000};
  GN_ASSIGN_OR_RETURN(result.outputs, reply.TakeTensors());
  if (result.outputs.size() != fetch_count_) return MalformedReply();
  return result;
}

StatusOr<StepResult> WorkerModel::Step() {
  GN_ASSIGN_OR_RETURN(WorkerMessage reply, RunSteps(Request("step")));
  return TakeResult(reply);
}

StatusOr<std::vector<double>> WorkerModel::TimeSteps(int count) {
  std::vector<double> micros;
  while (std::ssize(micros) < count) {
    GN_RETURN_IF_ERROR(CheckInterrupt());
    GN_ASSIGN_OR_RETURN(
        WorkerMessage reply,
        RunSteps(Request("time").AddNumber(count - std::ssize(micros)), kBurstSeconds));
    GN_ASSIGN_OR_RETURN(const int64_t timed, reply.TakeNumber());
    if (timed == 0 || timed > count - std::ssize(micros)) return MalformedReply();
    for (int64_t i = 0; i < timed; ++i) {
      GN_ASSIGN_OR_RETURN(const int64_t nanos, reply.TakeNumber());
      micros.push_back(static_cast<double>(nanos) / 1000);
    }
  }
  return micros;
}

StatusOr<std::shared_ptr<ConcurrentSteps>> WorkerModel::Share(ConcurrentSteps::InputsOf inputs_of) {
  if (!is_prepared_) return FailedPrecondition("no step is prepared");
  GN_RETURN_IF_ERROR(worker_->Call(Request("share"), WithTimeToLoad(timeout_seconds_)).status());
  return std::make_shared<ConcurrentSteps>(worker_, id_, fetch_count_, std::move(inputs_of),
                                           timeout_seconds_);
}

StatusOr<StepResult> WorkerModel::TraceStep(RunProfile& profile) {
  GN_ASSIGN_OR_RETURN(WorkerMessage reply, RunSteps(Request("trace")));
  GN_ASSIGN_OR_RETURN(StepResult result, TakeResult(reply));
  GN_ASSIGN_OR_RETURN(const std::string trace, reply.Take());
  proto::RunMetadata metadata;
  if (!metadata.ParseFromString(trace)) return MalformedReply();
  profile = ProfileOfTarget(std::move(metadata));
  return result;
}

StatusOr<std::vector<Tensor>> WorkerModel::Run(const Feeds& feeds,
                                               const std::vector<std::string>& fetches,
                                               double timeout_seconds) {
  GN_ASSIGN_OR_RETURN(const WorkerMessage request, Request("run", feeds, fetches));
  GN_ASSIGN_OR_RETURN(WorkerMessage reply,
                      worker_->Call(request, timeout_seconds, /*shows_output=*/true));
  GN_ASSIGN_OR_RETURN(std::vector<Tensor> outputs, reply.TakeTensors());
  if (outputs.size() != fetches.size()) return MalformedReply();
  return outputs;
}

Status WorkerModel::Extend(std::string graph_def, const std::string& scope) {
  return worker_
      ->Call(Request("extend").Add(std::move(graph_def)).Add(scope),
             WithTimeToLoad(timeout_seconds_))
      .status();
}

Status WorkerModel::FillQueue(const std::string& enqueue, const std::string& close) {
  return worker_
      ->Call(Request("fill_queue").Add(enqueue).Add(close), WithTimeToLoad(timeout_seconds_))
      .status();
}

}  // namespace grapnel

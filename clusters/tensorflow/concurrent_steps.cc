#include "clusters/tensorflow/concurrent_steps.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/clock.h"

namespace grapnel {

// A socket whose other end a thread of the worker answers. A short message takes one system call
// each way.
class ConcurrentSteps::Lane {
 public:
  Lane(TensorFlowWorker& worker, Descriptor socket) : worker_(worker), socket_(std::move(socket)) {}

  // After an error, the lane is out of step.
  StatusOr<WorkerMessage> Exchange(const WorkerMessage& request, const Cancellation& cancellation) {
    GN_RETURN_IF_ERROR(request.Send([&](absl::string_view bytes) -> Status {
      while (!bytes.empty()) {
        const ssize_t count =
            send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
        GN_RETURN_IF_ERROR(count >= 0 ? OkStatus() : AfterStall(POLLOUT, cancellation));
        bytes.remove_prefix(std::max<ssize_t>(count, 0));
      }
      return OkStatus();
    }));
    GN_RETURN_IF_ERROR(worker_.AwaitLane(socket_.get(), POLLIN, cancellation));
    return WorkerMessage::Receive([&](void* into, size_t size) {
      return Read(static_cast<char*>(into), size, cancellation);
    });
  }

 private:
  Status AfterStall(int events, const Cancellation& cancellation) {
    return errno == EAGAIN || errno == EINTR
               ? worker_.AwaitLane(socket_.get(), events, cancellation)
               : worker_.ExplainClosedLane();
  }

  Status Read(char* into, size_t size, const Cancellation& cancellation) {
    while (size > 0) {
      if (unread_.empty()) {
        const ssize_t count = recv(socket_.get(), buffer_, sizeof(buffer_), MSG_DONTWAIT);
        if (count == 0) return worker_.ExplainClosedLane();
        GN_RETURN_IF_ERROR(count > 0 ? OkStatus() : AfterStall(POLLIN, cancellation));
        unread_ = absl::string_view(buffer_, std::max<ssize_t>(count, 0));
      }
      const size_t taken = unread_.copy(into, size);
      unread_.remove_prefix(taken);
      into += taken;
      size -= taken;
    }
    return OkStatus();
  }

  TensorFlowWorker& worker_;
  const Descriptor socket_;
  absl::string_view unread_;
  char buffer_[1 << 16];
};

ConcurrentSteps::ConcurrentSteps(std::shared_ptr<TensorFlowWorker> worker, int64_t model_id,
                                 size_t fetch_count, InputsOf inputs_of, double timeout_seconds)
    : worker_(std::move(worker)),
      model_id_(model_id),
      fetch_count_(fetch_count),
      inputs_of_(std::move(inputs_of)),
      timeout_seconds_(WithTimeToLoad(timeout_seconds)) {}

ConcurrentSteps::~ConcurrentSteps() = default;

Status ConcurrentSteps::Reserve(int callers) {
  const std::lock_guard lock(mutex_);
  while (std::ssize(idle_lanes_) < callers) {
    GN_ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, OpenLane());
    idle_lanes_.push_back(std::move(lane));
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<ConcurrentSteps::Lane>> ConcurrentSteps::OpenLane() {
  GN_ASSIGN_OR_RETURN(Descriptor socket,
                      worker_->CallForSocket(WorkerMessage().Add("open_lane").AddNumber(model_id_),
                                             timeout_seconds_));
  return std::make_unique<Lane>(*worker_, std::move(socket));
}

StatusOr<std::unique_ptr<ConcurrentSteps::Lane>> ConcurrentSteps::TakeLane() {
  std::unique_lock lock(mutex_);
  if (idle_lanes_.empty()) {
    lock.unlock();
    return OpenLane();
  }
  std::unique_ptr<Lane> lane = std::move(idle_lanes_.back());
  idle_lanes_.pop_back();
  return lane;
}

Status ConcurrentSteps::Keep(const std::vector<std::vector<Tensor>>& requests) {
  for (const std::vector<Tensor>& feeds : requests) {
    const StatusOr<std::vector<Tensor>> inputs = inputs_of_(feeds);
    if (!inputs.ok()) continue;  // Its Run says why.
    WorkerMessage request;
    GN_RETURN_IF_ERROR(request.Add("keep_inputs").AddNumber(model_id_).AddTensors(*inputs));
    GN_ASSIGN_OR_RETURN(WorkerMessage reply, worker_->Call(request, timeout_seconds_));
    GN_ASSIGN_OR_RETURN(kept_[feeds.data()], reply.TakeNumber());
  }
  return OkStatus();
}

Status ConcurrentSteps::Run(absl::Span<const Tensor> feeds, std::vector<Tensor>& outputs,
                            const Cancellation& cancellation) {
  const int64_t start = NowNanos();
  WorkerMessage request;
  const auto kept = kept_.find(feeds.data());
  if (kept != kept_.end()) {
    request.Add("kept").AddNumber(kept->second);
  } else {
    GN_ASSIGN_OR_RETURN(const std::vector<Tensor> inputs, inputs_of_(feeds));
    GN_RETURN_IF_ERROR(request.Add("sent").AddTensors(inputs));
  }
  GN_ASSIGN_OR_RETURN(std::unique_ptr<Lane> lane, TakeLane());
  GN_ASSIGN_OR_RETURN(WorkerMessage reply, lane->Exchange(request, cancellation));
  {
    const std::lock_guard lock(mutex_);
    idle_lanes_.push_back(std::move(lane));
  }
  GN_RETURN_IF_ERROR(reply.TakeStatus());
  GN_ASSIGN_OR_RETURN(const int64_t nanos, reply.TakeNumber());
  if (kept != kept_.end()) {
    outputs.assign(fetch_count_, Tensor());
  } else {
    GN_ASSIGN_OR_RETURN(outputs, reply.TakeTensors());
    if (outputs.size() != fetch_count_) return MalformedReply();
  }
  const int64_t overhead = std::max<int64_t>(NowNanos() - start - nanos, 1);
  const std::lock_guard lock(mutex_);
  if (least_overhead_nanos_ == 0 || overhead < least_overhead_nanos_)
    least_overhead_nanos_ = overhead;
  return OkStatus();
}

double ConcurrentSteps::least_overhead_micros() const {
  const std::lock_guard lock(mutex_);
  return static_cast<double>(least_overhead_nanos_) / 1000;
}

}  // namespace grapnel

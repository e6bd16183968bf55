#include "clusters/tensorflow/worker.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <thread>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/deadline.h"
#include "base/printable.h"
#include "re2/re2.h"

namespace grapnel {
namespace {

constexpr char kWorkerSource[] =
#include "clusters/tensorflow/worker.inc"
    ;

// `-c` puts the current directory on the path, where a model's files may lie.
constexpr char kBootstrap[] =
    "import sys; sys.path[:] = filter(None, sys.path); "
    "exec(compile(sys.stdin.read(), '<grapnel worker>', 'exec'))";

constexpr double kSecondsToStartPython = 5;
constexpr double kSecondsToLoad = 30;
constexpr size_t kLongestLine = 1 << 16;
constexpr size_t kMostIdleWorkers = 3;
// Each waking takes a core from the step that is being timed.
constexpr int kWaitMillis = 5 * Cancellation::kPollMillis;

std::vector<std::string> EnvironmentFor(const WorkerSettings& settings) {
  std::vector<std::string> variables = {Str("TF_ENABLE_ONEDNN_OPTS=", settings.onednn ? 1 : 0),
                                        "CUDA_VISIBLE_DEVICES=-1", "KERAS_BACKEND=tensorflow",
                                        "PYTHONSAFEPATH=1"};
  if (!std::getenv("TF_CPP_MIN_LOG_LEVEL")) variables.emplace_back("TF_CPP_MIN_LOG_LEVEL=3");
  // Grappler does not see the config's switch, and would fuse nodes into ones that XLA lacks. It
  // finds this flag only where it stands alone.
  if (settings.clusters_for_xla && !std::getenv("TF_XLA_FLAGS"))
    variables.emplace_back("TF_XLA_FLAGS=--tf_xla_cpu_global_jit");
  // An empty entry, as `PYTHONPATH=$PYTHONPATH:more` leaves, is the current directory too.
  if (const char* path = std::getenv("PYTHONPATH")) {
    variables.push_back("PYTHONPATH=" +
                        absl::StrJoin(absl::StrSplit(path, ':', absl::SkipEmpty()), ":"));
  }
  return variables;
}

Status EndedBefore() {
  return Unavailable("TensorFlow's process has ended, after an earlier failure");
}

// As `read`, and takes a descriptor that comes with the bytes.
ssize_t ReadWithSocket(int channel, void* into, size_t size, Descriptor& socket) {
  iovec bytes = {into, size};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))];
  msghdr message = {.msg_iov = &bytes,
                    .msg_iovlen = 1,
                    .msg_control = control,
                    .msg_controllen = CMSG_LEN(sizeof(int))};
  const ssize_t count = recvmsg(channel, &message, MSG_CMSG_CLOEXEC);
  const cmsghdr* header = count > 0 ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header && header->cmsg_type == SCM_RIGHTS && header->cmsg_len == CMSG_LEN(sizeof(int))) {
    int number = -1;
    std::memcpy(&number, CMSG_DATA(header), sizeof(number));
    socket = Descriptor(number);
  }
  return count;
}

}  // namespace

double WithTimeToLoad(double timeout_seconds) {
  return timeout_seconds > 0 ? timeout_seconds + kSecondsToLoad : 0;
}

StatusOr<std::shared_ptr<TensorFlowWorker>> TensorFlowWorker::Start(WorkerSettings settings,
                                                                    double timeout_seconds) {
  const std::string python = settings.python.empty() ? "python3" : settings.python;
  auto process =
      ChildProcess::Start({python, "-c", kBootstrap}, EnvironmentFor(settings), kWorkerSource);
  Status status = process.status();
  if (status.ok()) {
    std::shared_ptr<TensorFlowWorker> worker(
        new TensorFlowWorker(std::move(settings), *std::move(process)));
    status = WithContext(worker->Greet(timeout_seconds), "starting TensorFlow with '", python, "'");
    if (status.ok()) return worker;
  }
  if (!absl::IsNotFound(status) && !absl::IsFailedPrecondition(status)) return status;
  return ErrorMaker{status.code()}(status.message(),
                                   "; `python` names the Python that has TensorFlow");
}

Status TensorFlowWorker::Greet(double timeout_seconds) {
  {
    const Deadline deadline(timeout_seconds > 0 ? std::max(timeout_seconds, kSecondsToStartPython)
                                                : 0);
    GN_ASSIGN_OR_RETURN(WorkerMessage hello, Receive(deadline.cancellation()));
    GN_ASSIGN_OR_RETURN(python_id_, hello.TakeNumber());
  }
  WorkerMessage request;
  request.Add("start").Add(settings_.config).AddList(settings_.op_libraries);
  GN_ASSIGN_OR_RETURN(WorkerMessage reply, Call(request, WithTimeToLoad(timeout_seconds)));
  GN_ASSIGN_OR_RETURN(version_, reply.Take());
  bytes_at_start_ = ResidentBytes();
  return OkStatus();
}

StatusOr<WorkerMessage> TensorFlowWorker::Call(const WorkerMessage& request, double timeout_seconds,
                                               bool shows_output) {
  const std::lock_guard lock(turn_);
  shows_output_ = shows_output;
  return Exchange(request, Deadline(timeout_seconds).cancellation());
}

StatusOr<WorkerMessage> TensorFlowWorker::Exchange(const WorkerMessage& request,
                                                   const Cancellation& cancellation) {
  if (!is_alive()) return EndedBefore();
  last_line_.clear();
  const Status sent =
      request.Send([&](absl::string_view bytes) { return Write(bytes, cancellation); });
  StatusOr<WorkerMessage> reply = sent.ok() ? Receive(cancellation) : sent;
  GN_RETURN_IF_ERROR(EndUnlessOk(reply.ok() ? CheckMemory() : reply.status()));
  ReadOutput();
  TakeLine();
  GN_RETURN_IF_ERROR(reply->TakeStatus());
  return reply;
}

StatusOr<Descriptor> TensorFlowWorker::CallForSocket(const WorkerMessage& request,
                                                     double timeout_seconds) {
  const std::lock_guard lock(turn_);
  // No Deadline, since any thread may be here.
  GN_RETURN_IF_ERROR(Exchange(request, Cancellation(timeout_seconds)).status());
  shows_output_ = true;
  if (received_socket_.get() < 0)
    return ResourceExhausted("no file descriptor is left for one more step in TensorFlow");
  return std::exchange(received_socket_, Descriptor());
}

Status TensorFlowWorker::AwaitLane(int socket, int events, const Cancellation& cancellation) {
  while (true) {
    GN_RETURN_IF_ERROR(cancellation.Check());
    pollfd watched[] = {{socket, static_cast<int16_t>(events), 0}, {process_->output(), POLLIN, 0}};
    poll(watched, std::size(watched), kWaitMillis);
    if (watched[0].revents != 0) return OkStatus();
    const std::lock_guard lock(turn_);
    if (!is_alive()) return EndedBefore();
    if (watched[1].revents != 0) ReadOutput();
    GN_RETURN_IF_ERROR(EndUnlessOk(process_->HasEnded() ? Ended() : CheckMemory()));
  }
}

Status TensorFlowWorker::ExplainClosedLane() {
  const std::lock_guard lock(turn_);
  return is_alive() ? EndUnlessOk(Ended()) : EndedBefore();
}

Status TensorFlowWorker::EndUnlessOk(Status status) {
  if (!status.ok()) {
    has_ended_ = true;
    process_->Kill();
  }
  return status;
}

StatusOr<WorkerMessage> TensorFlowWorker::Receive(const Cancellation& cancellation) {
  return WorkerMessage::Receive(
      [&](void* into, size_t size) { return Read(into, size, cancellation); });
}

Status TensorFlowWorker::Write(absl::string_view bytes, const Cancellation& cancellation) {
  while (!bytes.empty()) {
    const ssize_t count = send(process_->channel(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else {
      GN_RETURN_IF_ERROR(errno == EAGAIN || errno == EINTR ? Await(POLLOUT, cancellation)
                                                           : Ended());
    }
  }
  return OkStatus();
}

Status TensorFlowWorker::Read(void* into, size_t size, const Cancellation& cancellation) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = ReadWithSocket(process_->channel(), static_cast<char*>(into) + done,
                                         size - done, received_socket_);
    if (count > 0) {
      done += count;
    } else {
      const bool may_come = count < 0 && (errno == EAGAIN || errno == EINTR);
      GN_RETURN_IF_ERROR(may_come ? Await(POLLIN, cancellation) : Ended());
    }
  }
  return OkStatus();
}

Status TensorFlowWorker::Await(int events, const Cancellation& cancellation) {
  GN_RETURN_IF_ERROR(cancellation.Check());
  pollfd watched[] = {{process_->channel(), static_cast<int16_t>(events), 0},
                      {process_->output(), POLLIN, 0}};
  poll(watched, std::size(watched), kWaitMillis);
  if (watched[1].revents != 0) ReadOutput();
  if (watched[0].revents != 0) return OkStatus();
  // A process of its own may keep the channel open.
  return process_->HasEnded() ? Ended() : CheckMemory();
}

int64_t TensorFlowWorker::ResidentBytes() const {
  int64_t pages = 0, resident_pages = 0;
  std::ifstream(Str("/proc/", python_id_, "/statm")) >> pages >> resident_pages;
  return resident_pages * sysconf(_SC_PAGESIZE);
}

Status TensorFlowWorker::CheckMemory() const {
  if (bytes_at_start_ == 0 || ResidentBytes() - bytes_at_start_ <= MemoryLimit()) return OkStatus();
  return ResourceExhausted("out of memory: TensorFlow's process grew by more than ", MemoryLimit(),
                           " bytes (`max_memory`)");
}

void TensorFlowWorker::ReadOutput() {
  char buffer[1 << 16];  // All that a pipe holds.
  const ssize_t count = read(process_->output(), buffer, sizeof(buffer));
  for (ssize_t i = 0; i < count; ++i) {
    if (buffer[i] != '\n') open_line_ += buffer[i];
    if (buffer[i] == '\n' || open_line_.size() >= kLongestLine) TakeLine();
  }
}

void TensorFlowWorker::TakeLine() {
  // Parts of TensorFlow log these whatever TF_CPP_MIN_LOG_LEVEL says.
  static const LazyRE2 kChatter = {R"(^(WARNING: All log messages before|[IW]0000 00:00:))"};
  const std::string line = std::exchange(open_line_, "");
  if (line.empty() || RE2::PartialMatch(line, *kChatter)) return;
  if (shows_output_) std::fprintf(stderr, "[model] %s\n", Printable(line).c_str());
  // The trace that follows a failed check says less than the check does.
  if (!line.starts_with("    @") && !line.starts_with("*** Check failure")) last_line_ = line;
}

Status TensorFlowWorker::Ended() {
  constexpr size_t kLongestQuote = 500;
  // Its descriptors close a moment before its status is known.
  for (int i = 0; i < 500 && !process_->HasEnded(); ++i)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const int status = process_->Kill();
  shows_output_ = false;
  ReadOutput();
  TakeLine();
  const std::string last_words =
      last_line_.empty() ? "" : Str("; its last line was: ", last_line_.substr(0, kLongestQuote));
  if (WIFSIGNALED(status)) {
    return Aborted("TensorFlow's process crashed with signal ", WTERMSIG(status), " (",
                   strsignal(WTERMSIG(status)), ")", last_words);
  }
  const ErrorMaker& make = python_id_ == 0 ? FailedPrecondition : Aborted;
  return make(python_id_ == 0 ? "the program" : "TensorFlow's process", " ended with status ",
              WEXITSTATUS(status), " before it answered", last_words);
}

StatusOr<std::shared_ptr<TensorFlowWorker>> TensorFlowWorkers::Get(const WorkerSettings& settings,
                                                                   double timeout_seconds) {
  const std::lock_guard lock(mutex_);
  std::erase_if(workers_, [](const auto& worker) { return !worker->is_alive(); });
  const auto found = std::ranges::find(workers_, settings, &TensorFlowWorker::settings);
  if (found != workers_.end()) {
    std::rotate(found, found + 1, workers_.end());
    return workers_.back();
  }
  if (workers_.size() >= kMostIdleWorkers) workers_.erase(workers_.begin());
  GN_ASSIGN_OR_RETURN(auto worker, TensorFlowWorker::Start(settings, timeout_seconds));
  return workers_.emplace_back(std::move(worker));
}

}  // namespace grapnel

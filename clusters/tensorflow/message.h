// What passes between grapnel and worker.py: a list of byte strings, read in order.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/tensor.h"

namespace grapnel {

struct WorkerMessage {
  // `read` fills all that it is given, and `write` writes all.
  static StatusOr<WorkerMessage> Receive(absl::FunctionRef<Status(void* into, size_t size)> read);
  Status Send(absl::FunctionRef<Status(absl::string_view bytes)> write) const;

  // Each returns this message.
  WorkerMessage& Add(std::string part);
  WorkerMessage& AddNumber(int64_t number);
  // Their count, then each.
  WorkerMessage& AddList(const std::vector<std::string>& list);
  // Their count, then two parts for each: "DTYPE DIM...", and its bytes. Those of a string tensor
  // are each string's 64-bit length, and then the strings.
  Status AddTensors(const std::vector<Tensor>& tensors);

  // Internal where the message has something else.
  StatusOr<std::string> Take();
  StatusOr<int64_t> TakeNumber();
  // A reply begins with a status code, and an error's goes on with its message.
  Status TakeStatus();
  // The dtype 0 stands for an invalid tensor.
  StatusOr<std::vector<Tensor>> TakeTensors();

  std::vector<std::string> parts;
  size_t taken = 0;
};

Status MalformedReply();

}  // namespace grapnel

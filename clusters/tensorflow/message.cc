#include "clusters/tensorflow/message.h"

#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace grapnel {
namespace {

// A message is this, the count of its parts, each one's size, and the parts. Numbers have 64 bits.
constexpr uint64_t kMagic = 0x316c656e70617267;  // "grapnel1".
constexpr uint64_t kMostParts = 1 << 24;
// Shorter parts are joined, since each write wakes the reader.
constexpr size_t kShortestWrite = 1 << 16;

std::string EncodeStrings(const Tensor& tensor) {
  std::string bytes;
  for (const std::string& text : tensor.values<std::string>()) {
    const uint64_t length = text.size();
    bytes.append(reinterpret_cast<const char*>(&length), sizeof(length));
  }
  for (const std::string& text : tensor.values<std::string>()) bytes += text;
  return bytes;
}

StatusOr<Tensor> DecodeStrings(const Shape& shape, const std::string& bytes) {
  GN_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(DType::kString, shape));
  size_t start = tensor.size() * sizeof(uint64_t);
  if (start > bytes.size()) return MalformedReply();
  for (int64_t i = 0; i < tensor.size(); ++i) {
    uint64_t length;
    std::memcpy(&length, &bytes[i * sizeof(length)], sizeof(length));
    if (length > bytes.size() - start) return MalformedReply();
    tensor.mutable_data<std::string>()[i] = bytes.substr(start, length);
    start += length;
  }
  return tensor;
}

StatusOr<Tensor> DecodeTensor(const std::string& type, std::string bytes) {
  std::vector<int64_t> numbers;
  for (const absl::string_view word : absl::StrSplit(type, ' ')) {
    if (!absl::SimpleAtoi(word, &numbers.emplace_back()) || numbers.back() < 0)
      return MalformedReply();
  }
  if (numbers[0] == 0) return Tensor();
  const auto dtype = static_cast<DType>(numbers[0]);
  if (numbers[0] >= kNumDTypes || IsObject(dtype))
    return Unimplemented("grapnel cannot hold an output of TensorFlow's type ", numbers[0]);
  const Shape shape(numbers.begin() + 1, numbers.end());
  if (!IsPlain(dtype)) return DecodeStrings(shape, bytes);
  StatusOr<Tensor> tensor = Tensor::FromBytes(dtype, shape, std::move(bytes));
  return tensor.ok() || absl::IsResourceExhausted(tensor.status()) ? tensor : MalformedReply();
}

}  // namespace

Status MalformedReply() { return Internal("TensorFlow's process sent a malformed reply"); }

StatusOr<WorkerMessage> WorkerMessage::Receive(absl::FunctionRef<Status(void*, size_t)> read) {
  uint64_t head[2];
  GN_RETURN_IF_ERROR(read(head, sizeof(head)));
  if (head[0] != kMagic || head[1] > kMostParts) return MalformedReply();
  std::vector<uint64_t> sizes(head[1]);
  GN_RETURN_IF_ERROR(read(sizes.data(), sizes.size() * sizeof(uint64_t)));
  WorkerMessage message;
  uint64_t room = MemoryLimit();
  for (const uint64_t size : sizes) {
    if (size > room) return ResourceExhausted("TensorFlow's reply is larger than `max_memory`");
    room -= size;
    GN_RETURN_IF_ERROR(read(message.parts.emplace_back(size, '\0').data(), size));
  }
  return message;
}

Status WorkerMessage::Send(absl::FunctionRef<Status(absl::string_view)> write) const {
  std::vector<uint64_t> head = {kMagic, parts.size()};
  for (const std::string& part : parts) head.push_back(part.size());
  std::string joined(reinterpret_cast<const char*>(head.data()), head.size() * sizeof(uint64_t));
  for (const std::string& part : parts) {
    if (joined.size() + part.size() < kShortestWrite) {
      joined += part;
    } else {
      GN_RETURN_IF_ERROR(write(std::exchange(joined, "")));
      GN_RETURN_IF_ERROR(write(part));
    }
  }
  return write(joined);
}

WorkerMessage& WorkerMessage::Add(std::string part) {
  parts.push_back(std::move(part));
  return *this;
}

WorkerMessage& WorkerMessage::AddNumber(int64_t number) { return Add(Str(number)); }

WorkerMessage& WorkerMessage::AddList(const std::vector<std::string>& list) {
  AddNumber(std::ssize(list));
  parts.insert(parts.end(), list.begin(), list.end());
  return *this;
}

Status WorkerMessage::AddTensors(const std::vector<Tensor>& tensors) {
  AddNumber(std::ssize(tensors));
  for (const Tensor& tensor : tensors) {
    GN_REQUIRE(tensor.valid() && !IsObject(tensor.dtype()),
               "TensorFlow can be fed only numbers and strings");
    std::string type = Str(static_cast<int>(tensor.dtype()));
    for (const int64_t dim : tensor.shape()) type += Str(" ", dim);
    Add(std::move(type));
    Add(IsPlain(tensor.dtype()) ? std::string(tensor.data(), tensor.data() + tensor.byte_size())
                                : EncodeStrings(tensor));
  }
  return OkStatus();
}

StatusOr<std::string> WorkerMessage::Take() {
  if (taken == parts.size()) return MalformedReply();
  return std::move(parts[taken++]);
}

StatusOr<int64_t> WorkerMessage::TakeNumber() {
  GN_ASSIGN_OR_RETURN(const std::string text, Take());
  int64_t number = 0;
  if (!absl::SimpleAtoi(text, &number) || number < 0) return MalformedReply();
  return number;
}

Status WorkerMessage::TakeStatus() {
  constexpr auto kLastCode = static_cast<int64_t>(absl::StatusCode::kUnauthenticated);
  GN_ASSIGN_OR_RETURN(const int64_t code, TakeNumber());
  if (code == 0) return OkStatus();
  GN_ASSIGN_OR_RETURN(const std::string message, Take());
  if (code > kLastCode) return MalformedReply();
  return ErrorMaker{static_cast<absl::StatusCode>(code)}(message);
}

StatusOr<std::vector<Tensor>> WorkerMessage::TakeTensors() {
  GN_ASSIGN_OR_RETURN(const int64_t count, TakeNumber());
  std::vector<Tensor> tensors;
  while (std::ssize(tensors) < count) {
    GN_ASSIGN_OR_RETURN(const std::string type, Take());
    GN_ASSIGN_OR_RETURN(std::string bytes, Take());
    GN_ASSIGN_OR_RETURN(tensors.emplace_back(), DecodeTensor(type, std::move(bytes)));
  }
  return tensors;
}

}  // namespace grapnel

// Requests as the user stored them, before they are matched with a step's inputs.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// One of the two is empty.
struct StoredRequest {
  std::map<std::string, Tensor> tensors;
  std::vector<std::string> examples;  // Serialized Examples or SequenceExamples, one for each row.
};

// Thread-safe. Errors name the request.
class RequestSource {
 public:
  virtual ~RequestSource() = default;

  virtual int64_t size() const = 0;  // At least 1.
  virtual StatusOr<StoredRequest> Read(int64_t index) const = 0;
  virtual std::string Name(int64_t index) const = 0;
};

struct SourceOptions {
  // Rows in each request: so many Examples are joined, or one .npz file is cut. 0 leaves them be.
  int64_t batch = 0;
  // Of logged requests, those for the first of these that has any. Empty: the first record's.
  std::vector<std::string> signatures;
  int64_t max_records = std::numeric_limits<int64_t>::max();
};

struct OpenedSource {
  std::shared_ptr<const RequestSource> source;
  std::string signature;           // That the requests name, if they do.
  std::vector<std::string> notes;  // One sentence for each thing that is left out.
};

// An .npz file, a folder of them, or a TFRecord file, whatever the file is called.
StatusOr<OpenedSource> OpenRequests(const std::string& path, const SourceOptions& options);

}  // namespace grapnel

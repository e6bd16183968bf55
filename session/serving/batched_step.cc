#include "session/serving/batched_step.h"

#include "base/interrupt.h"

namespace grapnel {
namespace {

constexpr size_t kMostProofs = 1 << 14;

StatusOr<Tensor> Concatenate(const std::vector<BatchedStep::Tensors>& requests, size_t feed,
                             int64_t rows) {
  const DType dtype = requests[0][feed].dtype();
  Shape shape = requests[0][feed].shape();
  shape[0] = rows;
  GN_ASSIGN_OR_RETURN(Tensor whole, Tensor::Allocate(dtype, shape));
  char* to = whole.mutable_data();
  for (const BatchedStep::Tensors& request : requests) {
    CopyElements(dtype, request[feed].data(), to, request[feed].size());
    to += request[feed].byte_size();
  }
  return whole;
}

}  // namespace

BatchedStep::Form BatchedStep::FormOf(absl::Span<const Tensor> feeds) {
  Form form;
  for (const Tensor& feed : feeds) {
    if (feed.rank() == 0 || feed.size() == 0 || feed.dim(0) != feeds[0].dim(0)) return {};
    form.insert(form.end(), {static_cast<int64_t>(feed.dtype()), feed.rank()});
    form.insert(form.end(), feed.shape().begin() + 1, feed.shape().end());
  }
  return form;
}

StatusOr<RowsPerRow> BatchedStep::Prove(absl::Span<const Tensor> feeds, int64_t rows) {
  const std::pair key(FormOf(feeds), rows);
  {
    const std::lock_guard lock(mutex_);
    if (const auto known = proofs_.find(key); known != proofs_.end()) return known->second;
  }
  StatusOr<RowsPerRow> proof = ProveRowsIndependent(item_, feeds, rows);
  GN_RETURN_IF_ERROR(CheckInterrupt());  // Its failure then says nothing of the graph.
  const std::lock_guard lock(mutex_);
  if (proofs_.size() >= kMostProofs) proofs_.clear();
  proofs_.emplace(key, proof);
  return proof;
}

StatusOr<std::vector<BatchedStep::Tensors>> BatchedStep::Run(const std::vector<Tensors>& requests,
                                                             const Cancellation& cancellation) {
  const InterruptScope stops_the_proofs(&cancellation);
  int64_t rows = 0;
  for (const Tensors& request : requests) {
    // Alone, a request is a batch too.
    if (request[0].dim(0) > 1) GN_RETURN_IF_ERROR(Prove(request, request[0].dim(0)).status());
    rows += request[0].dim(0);
  }
  GN_ASSIGN_OR_RETURN(const RowsPerRow rows_per_row, Prove(requests[0], rows));
  Tensors feeds, outputs;
  for (size_t feed = 0; feed < requests[0].size(); ++feed) {
    GN_ASSIGN_OR_RETURN(feeds.emplace_back(), Concatenate(requests, feed, rows));
  }
  GN_RETURN_IF_ERROR(step_(feeds, outputs, cancellation));

  std::vector<Tensors> answers(requests.size());
  for (size_t fetch = 0; fetch < outputs.size(); ++fetch) {
    const Tensor& whole = outputs[fetch];
    const int64_t each = rows_per_row[fetch];
    GN_REQUIRE(each == 0 || (whole.rank() > 0 && whole.dim(0) == each * rows),
               "an output has other rows than its graph shows");
    int64_t begin = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      const int64_t end = begin + each * requests[i][0].dim(0);
      answers[i].push_back(each == 0 ? whole : whole.Rows(begin, end));
      begin = end;
    }
  }
  return answers;
}

}  // namespace grapnel

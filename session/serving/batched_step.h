// One step for several requests.
#pragma once

#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "grappler/step_function.h"
#include "session/serving/row_independence.h"

namespace grapnel {

// Thread-safe.
class BatchedStep {
 public:
  using Tensors = std::vector<Tensor>;
  // The feeds' types, and their shapes but for the first dimension.
  using Form = std::vector<int64_t>;

  BatchedStep(GrapplerItem item, StepFunction step)
      : item_(std::move(item)), step_(std::move(step)) {}

  // Requests of one form can be joined. Empty unless all feeds have the same rows, and some.
  static Form FormOf(absl::Span<const Tensor> feeds);

  // Whether batches of feeds like these are proven right at that size. The answer is kept.
  StatusOr<RowsPerRow> Prove(absl::Span<const Tensor> feeds, int64_t rows);
  // Gives each request's outputs. After an error, they may still succeed one by one.
  StatusOr<std::vector<Tensors>> Run(const std::vector<Tensors>& requests,
                                     const Cancellation& cancellation);

 private:
  const GrapplerItem item_;
  const StepFunction step_;
  std::mutex mutex_;
  std::map<std::pair<Form, int64_t>, StatusOr<RowsPerRow>> proofs_;
};

}  // namespace grapnel

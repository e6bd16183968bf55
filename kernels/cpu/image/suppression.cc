// Greedy non-maximum suppression.
#include <algorithm>
#include <cmath>
#include <limits>

#include "base/kernel_scope.h"
#include "runtime/kernel.h"

namespace grapnel {
namespace {

struct Box {
  // Two opposite corners, in either order.
  explicit Box(const float* corners)
      : top(std::min(corners[0], corners[2])),
        left(std::min(corners[1], corners[3])),
        bottom(std::max(corners[0], corners[2])),
        right(std::max(corners[1], corners[3])) {}

  float area() const { return (bottom - top) * (right - left); }

  float top, left, bottom, right;
};

float IntersectionOverUnion(const Box& a, const Box& b) {
  if (a.area() <= 0 || b.area() <= 0) return 0;
  const float shared = std::max(std::min(a.bottom, b.bottom) - std::max(a.top, b.top), 0.0f) *
                       std::max(std::min(a.right, b.right) - std::max(a.left, b.left), 0.0f);
  return shared / (a.area() + b.area() - shared);
}

struct Candidate {
  float score;
  int32_t box;
  int32_t compared = 0;  // How many selected boxes its score already reflects.

  friend bool operator<(const Candidate& a, const Candidate& b) {
    return a.score == b.score ? a.box > b.box : a.score < b.score;
  }
};

struct Limits {
  int64_t count;
  float overlap;
  float score = -std::numeric_limits<float>::infinity();
  float sigma = 0;  // Where positive, an overlap lowers a score instead of ending the candidate.
};

// The chosen boxes, best first. Box i has the score `scores[i * stride]`.
template <typename Overlap>
StatusOr<std::vector<Candidate>> Suppress(const KernelContext& context, const float* scores,
                                          int64_t boxes, int64_t stride, const Limits& limits,
                                          const Overlap& overlap_of) {
  std::vector<Candidate> heap, chosen;
  for (int32_t box = 0; box < boxes; ++box) {
    if (scores[box * stride] > limits.score) heap.push_back({scores[box * stride], box});
  }
  std::make_heap(heap.begin(), heap.end());
  while (!heap.empty() && std::ssize(chosen) < limits.count) {
    std::pop_heap(heap.begin(), heap.end());
    Candidate next = heap.back();
    heap.pop_back();
    const float first_score = next.score;
    bool is_live = true;
    for (int64_t i = std::ssize(chosen) - 1; is_live && i >= next.compared; --i) {
      const float overlap = overlap_of(next.box, chosen[i].box);
      if (limits.sigma > 0) next.score *= std::exp(-0.5f / limits.sigma * overlap * overlap);
      is_live = limits.sigma > 0 ? next.score > limits.score : overlap <= limits.overlap;
    }
    if (!is_live) continue;
    if (next.score == first_score) {
      chosen.push_back(next);
      if (chosen.size() % 256 == 0) GN_RETURN_IF_ERROR(context.CheckCancelled());
    } else {
      next.compared = static_cast<int32_t>(chosen.size());
      heap.push_back(next);
      std::push_heap(heap.begin(), heap.end());
    }
  }
  return chosen;
}

Status SetSelection(KernelContext& context, const std::vector<Candidate>& chosen, int64_t limit) {
  const bool pad = context.attr("pad_to_max_output_size").boolean();
  const int64_t size = pad ? limit : std::ssize(chosen);
  GN_ASSIGN_OR_RETURN(context.output(0), Tensor::Zeros(DType::kInt32, {size}));
  GN_ASSIGN_OR_RETURN(Tensor scores, Tensor::Zeros(DType::kFloat, {size}));
  for (size_t i = 0; i < chosen.size(); ++i) {
    context.output(0).mutable_data<int32_t>()[i] = chosen[i].box;
    scores.mutable_data<float>()[i] = chosen[i].score;
  }
  if (const int last = context.num_outputs() - 1; last > 0) {
    context.output(last) = Tensor::Scalar(static_cast<int32_t>(chosen.size()));
  }
  return context.num_outputs() == 3 ? context.SetOutputConverted(1, scores) : OkStatus();
}

Status CheckOverlapThreshold(float threshold) {
  GN_REQUIRE(threshold >= 0 && threshold <= 1, "iou_threshold must be in [0, 1], not ", threshold);
  return OkStatus();
}

template <bool kOverlapsGiven>
Status NonMaxSuppression(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  Limits limits{context.input(2).IntAt(0), context.attr("iou_threshold").real()};
  if (context.num_inputs() > 3) limits.overlap = context.input(3).DoubleAt(0);
  if (context.num_inputs() > 4) limits.score = context.input(4).DoubleAt(0);
  if (context.num_inputs() > 5) limits.sigma = context.input(5).DoubleAt(0);
  GN_REQUIRE(limits.count >= 0, "max_output_size is negative: ", limits.count);
  GN_REQUIRE(limits.sigma >= 0, "soft_nms_sigma is negative: ", limits.sigma);
  if (!kOverlapsGiven) GN_RETURN_IF_ERROR(CheckOverlapThreshold(limits.overlap));
  GN_ASSIGN_OR_RETURN(const Tensor boxes, context.InputAs(0, DType::kFloat));
  GN_ASSIGN_OR_RETURN(const Tensor scores, context.InputAs(1, DType::kFloat));
  const float* data = boxes.data<float>();
  const auto overlap = [&](int64_t a, int64_t b) {
    if (kOverlapsGiven) return data[a * scores.size() + b];
    return IntersectionOverUnion(Box(data + 4 * a), Box(data + 4 * b));
  };
  GN_ASSIGN_OR_RETURN(const std::vector<Candidate> chosen,
                      Suppress(context, scores.data<float>(), scores.size(), 1, limits, overlap));
  return SetSelection(context, chosen, limits.count);
}

struct Detection {
  float score;
  int64_t label;
  const float* corners;
};

// The boxes that survive within their class in one image, best first.
StatusOr<std::vector<Detection>> Detect(const KernelContext& context, int64_t image,
                                        const Limits& limits) {
  const Tensor &boxes = context.input(0), &scores = context.input(1);
  const int64_t count = boxes.dim(1), variants = boxes.dim(2), classes = scores.dim(2);
  std::vector<StatusOr<std::vector<Candidate>>> survivors(count > 0 ? classes : 0);
  const auto corners = [&](int64_t label, int64_t box) {
    return boxes.data<float>() + 4 * ((image * count + box) * variants + label % variants);
  };
  context.pool().ParallelFor(std::ssize(survivors), 100.0 * count, [&](int64_t begin, int64_t end) {
    for (int64_t label = begin; label < end; ++label) {
      PollCancellation();
      const auto overlap = [&, first = corners(label, 0)](int64_t a, int64_t b) {
        return IntersectionOverUnion(Box(first + 4 * a * variants), Box(first + 4 * b * variants));
      };
      const float* first_score = scores.data<float>() + image * count * classes + label;
      survivors[label] = Suppress(context, first_score, count, classes, limits, overlap);
    }
  });
  std::vector<Detection> detections;
  for (int64_t label = 0; label < std::ssize(survivors); ++label) {
    GN_RETURN_IF_ERROR(survivors[label].status());
    for (const Candidate& c : *survivors[label]) {
      detections.push_back({c.score, label, corners(label, c.box)});
    }
  }
  std::ranges::sort(detections, [](const Detection& a, const Detection& b) {
    return std::tie(b.score, a.label, a.corners) < std::tie(a.score, b.label, b.corners);
  });
  return detections;
}

Status CombinedNonMaxSuppression(KernelContext& context) {
  GN_RETURN_IF_ERROR(context.AllocateInferredOutputs());
  const Limits limits{context.input(2).IntAt(0), *context.input(4).data<float>(),
                      *context.input(5).data<float>()};
  GN_RETURN_IF_ERROR(CheckOverlapThreshold(limits.overlap));
  const bool clip = context.attr("clip_boxes").boolean();
  const int64_t room = context.output(1).dim(1);
  float* outputs[3];
  for (int i = 0; i < 3; ++i) {
    outputs[i] = context.output(i).mutable_data<float>();
    std::fill_n(outputs[i], context.output(i).size(), 0.0f);
  }
  for (int64_t image = 0; image < context.input(0).dim(0); ++image) {
    GN_ASSIGN_OR_RETURN(const std::vector<Detection> found, Detect(context, image, limits));
    const int64_t kept = std::min(room, std::ssize(found));
    context.output(3).mutable_data<int32_t>()[image] = static_cast<int32_t>(kept);
    for (int64_t i = 0, slot = image * room; i < kept; ++i, ++slot) {
      std::transform(found[i].corners, found[i].corners + 4, outputs[0] + 4 * slot,
                     [&](float edge) { return clip ? std::clamp(edge, 0.0f, 1.0f) : edge; });
      outputs[1][slot] = found[i].score;
      outputs[2][slot] = static_cast<float>(found[i].label);
    }
  }
  return OkStatus();
}

}  // namespace

void RegisterSuppressionKernels(KernelRegistry& kernels) {
  for (const char* version : {"", "V2", "V3", "V4", "V5"}) {
    kernels.Add(Str("NonMaxSuppression", version), NonMaxSuppression<false>);
  }
  kernels.Add("NonMaxSuppressionWithOverlaps", NonMaxSuppression<true>);
  kernels.Add("CombinedNonMaxSuppression", CombinedNonMaxSuppression);
}

}  // namespace grapnel

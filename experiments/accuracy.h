// How near one graph's outputs are to another's, over many requests.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace grapnel {

// Of one output on one request. Each tensor counts as one long vector.
struct Closeness {
  // The length of the difference, over that of the expected tensor or, where that is zero, of the
  // other. For integers, strings and the like, the share of elements that differ. Infinite where
  // the shapes differ, or a NaN or an infinity does.
  double relative_error = 0;
  std::optional<double> cosine;  // For floating and complex tensors.
  // Along the last axis of a floating tensor: how many rows it has, and how many have their
  // largest element in the same place. Each integer or string is a row, which must be equal.
  int64_t rows = 0;
  int64_t agreeing_rows = 0;
};

// `actual` may be invalid, for a step that failed.
StatusOr<Closeness> ClosenessOf(const Tensor& expected, const Tensor& actual);

struct WorstRequest {
  int64_t index = 0;
  std::string name;
  double relative_error = -1;  // Negative until there is one.
};

struct OutputAccuracy {
  void Add(const Closeness& closeness, int64_t index, const std::string& request_name);
  double mean_relative_error() const { return error_sum / static_cast<double>(requests); }
  double mean_cosine() const { return cosine_sum / static_cast<double>(requests); }
  std::optional<double> top1_agreement() const;

  size_t fetch = 0;  // Its place among the item's.
  std::string name;
  int64_t requests = 0;
  double error_sum = 0;
  WorstRequest worst;
  double cosine_sum = 0;
  std::optional<double> least_cosine;
  int64_t rows = 0;
  int64_t agreeing_rows = 0;
};

struct Accuracy {
  // The worst of all outputs.
  WorstRequest worst() const;
  std::optional<double> least_cosine() const;
  std::optional<double> top1_agreement() const;

  int64_t total = 0;  // Requests.
  int64_t compared = 0;
  std::vector<OutputAccuracy> outputs;  // Those that have a value.
};

}  // namespace grapnel

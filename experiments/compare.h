// Whether two tensors are the same but for rounding.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "experiments/accuracy.h"

namespace grapnel {

inline constexpr double kDefaultTolerance = 1e-3;

// What comparing one result can show, from least to most.
enum class Evidence : uint8_t {
  kLostState,  // A variable holds only NaN or infinities, which spoils all that follows.
  kNotFinite,  // An output does.
  kDiscrete,   // Integers and the like, which may have come from NaN, as an argmax can.
  kFinite,
};

// Results differ, match, or neither, where too little was compared.
struct Comparison {
  bool differs() const { return !difference.empty(); }
  bool match() const;
  // Whether they match; nothing where they neither match nor differ.
  std::optional<bool> Outcome() const;
  // What went without a comparison, in words; empty where nothing did.
  std::string Omission() const;
  // Adds other results, or the same ones on other inputs.
  void Merge(const Comparison& other);

  std::string difference;     // The first that is past the tolerance, in words.
  double relative_error = 0;  // The largest of a finite element, as a share of its scale.
  std::map<std::string, Evidence> evidence;  // By result, such as "output 'y'".
  std::string obstacle;                      // What kept results from being read.
  // Whether a sensitivity could yet show the difference to be rounding.
  bool may_be_rounding = false;
  std::optional<Accuracy> accuracy;  // Over the user's requests, where there are any.
};

// An output or a variable after one step.
struct Observation {
  std::string name;  // "output 'y'".
  Tensor value;
  Tensor start;  // A variable's value before the first step. Its update is what is compared.
  int step = 1;
};

// For each element, the furthest that it has moved in runs whose numbers were nudged.
using Sensitivity = std::vector<float>;
Status AddSensitivity(const Observation& expected, const Observation& nudged,
                      Sensitivity& sensitivity);

// A floating element may be off by `tolerance` times its scale: its own magnitude or, if more, that
// of the tensor's small elements, which large ones do not raise. A sensitivity, unless empty,
// widens the scale; for the first step's outputs, to the tensor's largest magnitude at most. NaN,
// infinities and all other types must be equal.
StatusOr<Comparison> Compare(const Observation& expected, const Observation& actual,
                             double tolerance = kDefaultTolerance,
                             const Sensitivity& sensitivity = {});

// The distance from 1 to the next number of a floating or complex type.
double EpsilonOf(DType dtype);

}  // namespace grapnel

// What the `int8` and `bf16` passes cost in accuracy, and which layers to spare for a budget.
#pragma once

#include "experiments/request_comparison.h"

namespace grapnel {

// The same settings without either pass.
PassSettings InFloat32(PassSettings passes);

// The error within which such a pass's results count as the same. The settings must have the pass.
inline constexpr double kDefaultMaxError = 0.05;
void SetMaxError(double max_error, PassSettings& passes);
double MaxErrorOf(const PassSettings& passes);

// That of the worst output: its relative error on its worst request or, for integers and strings,
// the mean share that differ.
double ErrorOf(const Accuracy& accuracy);
// "2.13%".
std::string ErrorInWords(double error);

// On the items' requests or, without any, on their feeds. Results differ where the error is larger.
StatusOr<Comparison> CompareWithin(double max_error, const ComparedSide& expected,
                                   const ComparedSide& actual, double seconds,
                                   const Progress& progress);

struct FloatLayers {
  int64_t candidates = 0;  // The layers that the pass would narrow.
  // Turn its rule off for the layers that stay in float32, the most harmful first.
  std::vector<RuleChoice> choices;
  double error = 0;
  int64_t requests = 0;  // That the error is over.
};

// Ranks the layers by the error that each makes alone, and keeps the fewest of the first in float32
// for which the error, on a sample of the item's requests or else on its feeds, is within budget.
StatusOr<FloatLayers> ChooseFloatLayers(const ClusterFactory& factory, const GrapplerItem& item,
                                        const PassSettings& passes, const Progress& progress = {});

}  // namespace grapnel

// What `optimize` does to a model between loading and writing it.
#pragma once

#include "optimizers/pipeline.h"
#include "tools/cli/setup.h"

namespace grapnel {

// Makes the subject's item the graph to write as `format`: frozen and transformed as the flags say,
// and rewritten by `passes` for stock TensorFlow. Refuses where that format would lose state. The
// subject's model gives up its own main graph, so that weights go as soon as they are replaced.
StatusOr<OptimizeReport> RewriteModel(Subject& subject, ModelFormat format,
                                      const PassSettings& passes, const Flags& flags);

}  // namespace grapnel

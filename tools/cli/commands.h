// The commands, each a function from flags to an answer.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/printable.h"
#include "base/tensor.h"
#include "tools/cli/flags.h"
#include "tools/cli/json.h"

namespace grapnel {

struct Model;

struct Answer {
  Json json = Json::object();
  Lines text;  // Printed unless --json is given.
  bool check_failed = false;
  // For the bindings: the values of `run`'s outputs, and what `optimize` made and did not write.
  std::vector<Tensor> outputs;
  std::shared_ptr<const Model> model;
  // What the command line goes on to do once it has printed the answer.
  std::function<Status()> afterwards;
};

StatusOr<Answer> InspectCommand(const Flags& flags);
StatusOr<Answer> ServeCommand(const Flags& flags);
StatusOr<Answer> PassesCommand(const Flags& flags);
StatusOr<Answer> DevicesCommand(const Flags& flags);
StatusOr<Answer> RunCommand(const Flags& flags);
StatusOr<Answer> MeasureCommand(const Flags& flags);
StatusOr<Answer> SimulateCommand(const Flags& flags);
StatusOr<Answer> CalibrateCommand(const Flags& flags);
StatusOr<Answer> ReportCommand(const Flags& flags);
StatusOr<Answer> CheckCommand(const Flags& flags);
StatusOr<Answer> OptimizeCommand(const Flags& flags);
StatusOr<Answer> AbCommand(const Flags& flags);
StatusOr<Answer> VerifyCommand(const Flags& flags);
StatusOr<Answer> TuneCommand(const Flags& flags);

}  // namespace grapnel

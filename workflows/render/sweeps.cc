// Tables with a row for each point of a sweep.
#include "workflows/render/sweeps.h"

#include "workflows/render/parts.h"
#include "workflows/simulate.h"

namespace grapnel::workflows {

Json Outline(const Simulation& simulation) {
  const Prediction& prediction = simulation.prediction;
  return {{"device", simulation.device},
          {"batch", simulation.batch},
          {"replicas", simulation.replicas},
          {"step_time_us",
           {{"median", prediction.micros},
            {"low", prediction.low_micros},
            {"high", prediction.high_micros}}},
          {"examples_per_second", simulation.ExamplesPerSecond()},
          {"peak_memory_bytes", SaturatedCount(prediction.PeakBytes())},
          {"fits", prediction.CheckFits().ok()},
          {"bound", Str(NameOf(prediction.bound))},
          {"guessed_share", prediction.guessed_share},
          {"gradient_bytes", SaturatedCount(prediction.gradient_bytes)}};
}

Answer Render(const SweepResult& result, const RenderOptions& options) {
  Answer answer = BeginAnswer(result.assumptions, options);
  AddRuntimeKeys({}, "", answer.json);
  Json& rows = answer.json["rows"] = Json::array();
  Table table({"device", ">batch", ">replicas", ">step time", ">examples/s", ">memory", "fits",
               "bound by", ">guessed"});
  for (const Simulation& row : result.rows) {
    const Prediction& prediction = row.prediction;
    rows.push_back(Outline(row));
    table.Add({row.device, Str(row.batch), Str(row.replicas), FormatMicros(prediction.micros),
               FormatCount(row.ExamplesPerSecond()), FormatBytes(prediction.PeakBytes()),
               prediction.CheckFits().ok() ? "yes" : "no", Str(NameOf(prediction.bound)),
               FormatShare(prediction.guessed_share, 1)});
  }
  answer.text += table.ToLines(/*after_blank_line=*/false);
  return answer;
}

}  // namespace grapnel::workflows

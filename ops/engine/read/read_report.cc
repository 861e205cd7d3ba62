#include "ops/engine/read/read_report.h"

#include <algorithm>

#include "ops/engine/expr/dag.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/column_blocks.h"
#include "storage/base/byte_size.h"
#include "storage/base/text.h"

namespace mxpool {

std::string FormatRead(const ExprPtr& root) {
  const Plan::Forecast forecast = Plan::Foresee(*InColumnBlocks(root));
  const std::vector<ExprPtr> nodes = InputsFirst(root);
  std::vector<std::string> kept;
  for (const Step& step : forecast.price.steps) {
    if (step.pass == 0) continue;
    const auto label = std::find(nodes.begin(), nodes.end(), step.expr) - nodes.begin();
    kept.push_back(StrCat('%', label, " (", FormatBytes(step.bytes()), ')'));
  }
  std::string text =
      StrCat("A full read keeps ", kept.empty() ? "nothing" : Join(kept), ", and takes ",
             FormatBytes(SaturatingAdd(forecast.scratch.local, forecast.scratch.staging)),
             " of scratch for ", forecast.tiles, forecast.tiles == 1 ? " tile.\n" : " tiles.\n");
  if (forecast.price.must_repeat) text += "It repeats a step that does not fit in the budget.\n";
  return text;
}

}  // namespace mxpool

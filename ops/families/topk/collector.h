// A GPU's selector for a sink on the host. It sends over the scores that clear the sink's
// thresholds, which are float32 or float64, and keeps nothing itself.
#pragma once

#include "ops/families/topk/score_sink.h"

namespace mxpool {

Scratch GpuCollectorNeeds(Stream& stream, const SelectGoal& goal);
std::unique_ptr<Selector> MakeGpuCollector(const SelectGoal& goal, ScoreSink& sink,
                                           Workspace& workspace);

}  // namespace mxpool

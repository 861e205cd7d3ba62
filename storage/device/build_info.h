#pragma once

#include <map>
#include <string>
#include <vector>

#include "storage/base/api.h"

namespace mxpool {

MXPOOL_API std::map<std::string, std::string> BuildInfo();

// The vector instructions that both the build and this CPU have, best first. Kernels use the best.
MXPOOL_API std::vector<std::string> VectorTargets();
// For tests and benchmarks, while no kernel runs. "" goes back to the best.
MXPOOL_API void UseVectorTarget(const std::string& name);

}  // namespace mxpool

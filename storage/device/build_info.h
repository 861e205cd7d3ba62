#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "storage/base/api.h"

namespace mxpool {

MXPOOL_API std::map<std::string, std::string> BuildInfo();

// The vector instruction sets that both the build and this CPU support, best first. Kernels use the
// best. A variant is a target without some of its optional instructions.
MXPOOL_API std::vector<std::string> VectorTargets(bool with_variants = false);
// Whether kernels for this Highway target may use VNNI, or Arm's dot products.
MXPOOL_API bool HasByteDotProducts(int64_t target);
// Whether kernels for this Highway target should multiply bfloat16 by its dot products.
MXPOOL_API bool HasBfloat16DotProducts(int64_t target);
// Makes kernels use the named target, or the best if `name` is empty. For tests and benchmarks.
// Call it only while no kernel runs.
MXPOOL_API void UseVectorTarget(const std::string& name);

}  // namespace mxpool

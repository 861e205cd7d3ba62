#pragma once

#include <string>

#include "storage/base/api.h"

namespace mxpool {

// Applies MXPOOL_SPILL_DIR and MXPOOL_SUMMARY, which serve every client, at the first call only.
MXPOOL_API void FollowClientEnvironment();

// Sets the folder to spill to, whatever the environment says.
MXPOOL_API void SpillTo(const std::string& folder);

}  // namespace mxpool

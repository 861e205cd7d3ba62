// The budget that clients set: one size, applied to the host and to each GPU that they use.
#pragma once

#include <string>
#include <vector>

#include "mxpool/context.h"
#include "storage/base/api.h"

namespace mxpool {

// Sets the budget of the host and of the GPUs that clients use. A GPU that they use later gets it
// too, unless its budget was already set.
MXPOOL_API void SetClientBudget(const std::string& size);

// Marks a GPU as used by clients. Call it before placing a client's block there.
void AdoptGpu(Context gpu);
// The GPUs that clients have used. Empty in a forked child.
std::vector<Context> AdoptedGpus();

}  // namespace mxpool

// The memory pools: one for the host, and one for each GPU.
#pragma once

#include <cstddef>
#include <string>

#include "mxpool/context.h"
#include "mxpool/export.h"

namespace mxpool::storage {

// Returns 0 if there is no NVIDIA driver, or if the build has no CUDA.
MXPOOL_API int NumGpus();

// Sets the budget, in bytes or as text such as "256MiB" or "80%". Throws if the pages under live
// arrays would not fit in it.
MXPOOL_API void SetBudget(Context context, size_t bytes);
MXPOOL_API void SetBudget(Context context, const std::string& size);

// These return bytes. Committed memory never exceeds the budget.
MXPOOL_API size_t Budget(Context context);
MXPOOL_API size_t InUse(Context context);
MXPOOL_API size_t PeakCommitted(Context context);

// The budget, its use and the largest live arrays, as text for people.
MXPOOL_API std::string Report(Context context);

}  // namespace mxpool::storage

// The memory pools: one for the host, and one for each GPU.
#pragma once

#include <cstddef>
#include <string>

#include "mxpool/context.h"
#include "mxpool/export.h"

namespace mxpool::storage {

// Zero without a driver, and in a build without CUDA.
MXPOOL_API int NumGpus();

// In bytes, or as text such as "256MiB" or "80%". Below the pages now live, it throws.
MXPOOL_API void SetBudget(Context context, size_t bytes);
MXPOOL_API void SetBudget(Context context, const std::string& size);

// These are in bytes. What is committed never passes the budget.
MXPOOL_API size_t Budget(Context context);
MXPOOL_API size_t InUse(Context context);
MXPOOL_API size_t PeakCommitted(Context context);

// The budget, its use and the largest live arrays, as text for people.
MXPOOL_API std::string Report(Context context);

}  // namespace mxpool::storage

#pragma once

#include <string>

#include "storage/base/api.h"

namespace mxpool {

// From now on, records each pool's peak and who held the memory then. Every request then takes the
// pool's lock.
MXPOOL_API void WatchPeaks();

// For people: what each client was served, the pools' reports, and the peaks if they were watched.
MXPOOL_API std::string Summary();

}  // namespace mxpool

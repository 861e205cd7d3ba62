#pragma once

#include <string>

#include "storage/base/api.h"

namespace mxpool {

// For people: what each of this process's clients was served, the pools' reports, and the peaks if
// a census is being taken.
MXPOOL_API std::string Summary();

}  // namespace mxpool

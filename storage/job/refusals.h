// Some libraries abort on a refusal, and others raise an error that says nothing. The explanation
// is left in the ledger for the command to print. Outside a job these do nothing.
#pragma once

#include <string_view>

#include "storage/base/api.h"

namespace mxpool {

MXPOOL_API void NoteRefusal(std::string_view explanation);
// Says that an error now carries the text of this process's last refusal.
MXPOOL_API void NoteRefusalExplained();

}  // namespace mxpool

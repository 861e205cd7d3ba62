#pragma once

namespace mxpool {

// Starts a thread that takes no signals, and runs inside the pools.
// Returns false if the system has no room for it.
bool StartInBackground(const char* name, void (*work)());

}  // namespace mxpool

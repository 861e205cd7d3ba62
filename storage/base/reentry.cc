#include "storage/base/reentry.h"

namespace mxpool {
namespace {

thread_local int depth_in_pools = 0;

}  // namespace

bool InsidePools::is_noted_ = false;

void InsidePools::StartNoting() { is_noted_ = true; }

bool InsidePools::Now() { return depth_in_pools > 0; }

void InsidePools::Add(int levels) { depth_in_pools += levels; }

}  // namespace mxpool

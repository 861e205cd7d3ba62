#include "storage/base/spinning_mutex.h"

#include <hwy/cache_control.h>

namespace mxpool {

void SpinningMutex::Wait() {
  for (int pauses = 16; pauses <= 1024; pauses *= 2) {
    for (int i = 0; i < pauses; ++i) hwy::Pause();
    if (mutex_.try_lock()) return;
  }
  mutex_.lock();
}

}  // namespace mxpool

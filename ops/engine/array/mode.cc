#include "ops/engine/array/mode.h"

namespace mxpool {

Mode& ThreadMode() {
  thread_local Mode mode;
  return mode;
}

}  // namespace mxpool

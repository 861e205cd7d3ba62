// How the operators that a thread calls behave.
#pragma once

#include <cstdint>
#include <utility>

#include "storage/base/api.h"

namespace mxpool {

struct Mode {
  bool is_recording = false;
  bool is_training = false;  // for Dropout and BatchNorm
  // Set while an operator is run again over placeholders, to be differentiated. The operator must
  // then change nothing.
  bool is_replaying = false;
  uint64_t random_key = 0;  // the last key drawn, which a replay uses again
};

MXPOOL_API Mode& ThreadMode();

class ScopedMode {
 public:
  explicit ScopedMode(Mode mode) : outer_(std::exchange(ThreadMode(), mode)) {}
  ScopedMode(const ScopedMode&) = delete;
  ScopedMode& operator=(const ScopedMode&) = delete;
  ~ScopedMode() { ThreadMode() = outer_; }

 private:
  Mode outer_;
};

}  // namespace mxpool

#pragma once

#include "tests/cuda_emulator/control.h"

// Changes one of the emulator's settings for a scope.
class Setting {
 public:
  Setting(const char* name, int64_t value) : name_(name), before_(cuda_emulator_get(name)) {
    cuda_emulator_set(name, value);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { cuda_emulator_set(name_, before_); }

 private:
  const char* name_;
  int64_t before_;
};

#pragma once

#include <Python.h>

#include <memory>

namespace mxpool::python {

// Lets other Python threads run for its lifetime.
class ReleaseGil {
 public:
  ReleaseGil();
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;
  ~ReleaseGil();
};

// Inside a ReleaseGil, takes the GIL back for its lifetime.
class HoldGil {
 public:
  HoldGil();
  HoldGil(const HoldGil&) = delete;
  HoldGil& operator=(const HoldGil&) = delete;
  ~HoldGil();
};

// A handle to something whose destructor needs the GIL. Dropping the handle never waits for the
// GIL: a thread without it leaves the destruction to a thread that has it.
std::shared_ptr<void> ReleasedWithGil(std::shared_ptr<void> held);

// Inside a ReleaseGil, runs Python's signal handlers now and then, and throws what they raise.
void CheckSignals();

}  // namespace mxpool::python

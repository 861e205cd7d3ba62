#pragma once

#include <Python.h>

namespace mxpool::python {

// Lets other Python threads run for its lifetime.
class ReleaseGil {
 public:
  ReleaseGil();
  ReleaseGil(const ReleaseGil&) = delete;
  ReleaseGil& operator=(const ReleaseGil&) = delete;
  ~ReleaseGil();
};

// Inside a ReleaseGil, runs Python's signal handlers now and then, and throws what they raise.
void CheckSignals();

}  // namespace mxpool::python

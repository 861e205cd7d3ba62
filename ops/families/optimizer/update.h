#pragma once

#include <optional>
#include <vector>

#include "ops/engine/array/ndarray.h"
#include "ops/families/optimizer/step_kernel.h"

namespace mxpool {

struct Update {
  Method method;
  Rates<double> rates;
  bool is_lazy;  // a row_sparse gradient then touches only its own rows
  NDArray weight;
  NDArray gradient;
  // In the weight's dtype, or all float32 under a narrower weight.
  std::vector<NDArray> states;
  // A float32 copy of a narrower weight, which keeps the steps that are too small for that.
  std::optional<NDArray> master;
};

// Applies all the updates in place. Everything that can be refused comes before the first write,
// and an interrupt waits until the last write is done. Absent rows of row_sparse weights and states
// are added.
MXPOOL_API void ApplyUpdates(std::vector<Update> updates);

}  // namespace mxpool

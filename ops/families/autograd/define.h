// How a typed function is defined. These are the only ways in which one is recorded.
#pragma once

#include <algorithm>

#include "mxpool/functions.h"
#include "ops/engine/array/operands.h"
#include "ops/families/autograd/tape.h"

namespace mxpool {

// For an input that gets no gradient, such as ids.
inline NDArray Detached(NDArray array) {
  array.set_source({});
  return array;
}

// Calls `forward`, which gives one array or several, as one step of the record. See Record.
template <typename Call>
Arrays RecordedAll(const char* name, const Arrays& in, const Call& forward,
                   const BackwardRule& backward = {}) {
  if (std::none_of(in.begin(), in.end(), IsRecorded)) return Arrays{forward(in)};
  return Record(name, in, [forward](const Arrays& own) { return Arrays{forward(own)}; }, backward);
}

template <typename Call>
NDArray Recorded(const char* name, const Arrays& in, const Call& forward,
                 const BackwardRule& backward = {}) {
  if constexpr (!std::is_same_v<decltype(forward(in)), Arrays>) {
    if (std::none_of(in.begin(), in.end(), IsRecorded)) return forward(in);
  }
  return RecordedAll(name, in, forward, backward)[0];
}

// The backward rule of a function that is flat.
inline Gradients NoGradients(const TapeEntry& /*entry*/, const Gradients& /*g*/) { return {}; }

// Builds an expression over the inputs' dense forms. Its products and reductions will skip zeros.
using DenseRule = std::function<ExprPtr(const Arrays&)>;
// For when an input is sparse. It gives nullopt to leave the call to the dense rule, and that
// choice never depends on free memory.
using SparseRule = std::function<std::optional<NDArray>(const Arrays&)>;

// A function whose gradient follows from the primitives that `dense` builds.
NDArray Derived(const char* name, const Arrays& in, DenseRule dense, SparseRule sparse = {});

}  // namespace mxpool

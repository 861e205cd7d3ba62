// The callbacks behind the operator Custom, which a language binding supplies. The settings of a
// call name the kind of custom operator, and hold that kind's own settings.
#pragma once

#include "ops/mxnet/registry/operator.h"

namespace mxpool {

struct CustomOperators {
  // The number of outputs. Throws InvalidArgument for a kind that is not known.
  std::function<int64_t(const Attributes&)> count_outputs;
  // Called once the first input's shape is known. It must fill in the outputs' shapes.
  std::function<void(const Attributes&, Shapes&)> infer;
  // If the thread is recording, this callback must record the call itself.
  std::function<Arrays(const Attributes&, const Arrays&)> run;
};

// Call this before making any graph that uses a custom operator.
MXPOOL_API void SetCustomOperators(CustomOperators operators);

}  // namespace mxpool

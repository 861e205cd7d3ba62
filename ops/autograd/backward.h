// The backward pass. A head that is given no gradient gets a gradient of ones.
#pragma once

#include "ops/autograd/tape.h"

namespace mxpool {

using HeadGradients = std::vector<std::optional<NDArray>>;

// Writes or adds to the gradient of each variable under the heads.
MXPOOL_API void Backward(const Arrays& heads, const HeadGradients& given, bool retains);

// Returns the gradients of the recorded arrays in `wanted`. A gradient is row_sparse where MXNet's
// would be, and nullopt if the heads do not depend on its array.
MXPOOL_API std::vector<std::optional<NDArray>> Differentiate(const Arrays& heads,
                                                             const HeadGradients& given,
                                                             const Arrays& wanted, bool retains);

}  // namespace mxpool

// The backward pass. A head that is given no gradient gets a gradient of ones.
#pragma once

#include "ops/families/autograd/tape.h"

namespace mxpool {

using HeadGradients = std::vector<std::optional<NDArray>>;

// Writes or adds to the gradient of each variable under the heads, and of each of `variables`,
// which gets zeros if the heads do not depend on it. All the gradients change, or none does.
MXPOOL_API void Backward(const Arrays& heads, const HeadGradients& given, bool retains,
                         const Arrays& variables);

// Returns the gradients of the recorded arrays in `wanted`. A gradient is row_sparse where MXNet's
// would be, and nullopt if the heads do not depend on its array.
MXPOOL_API std::vector<std::optional<NDArray>> Differentiate(const Arrays& heads,
                                                             const HeadGradients& given,
                                                             const Arrays& wanted, bool retains);

}  // namespace mxpool

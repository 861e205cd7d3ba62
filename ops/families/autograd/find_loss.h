// Finds the wide loss, however it was spelled. The recorded calls that made wide values are run
// again as one expression over placeholders, the rewrites bring that to a pick from a softmax over
// a product, and a WideLoss takes the pick's place.
#pragma once

#include "ops/families/autograd/layer_loss.h"

namespace mxpool {

// The call's result, recorded through a WideLoss, if it takes labels' values from a wide softmax.
std::optional<NDArray> RecordAsWideLoss(const TapeEntry& call, const Arrays& results);

// The layer that gives these recorded scores as `rows` rows, if they are wide.
std::optional<Layer> WideLayerBehind(const NDArray& scores, int64_t rows);

}  // namespace mxpool

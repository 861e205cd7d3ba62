// Reading and writing a[index], once the index has been spelled out axis by axis.
#pragma once

#include <optional>
#include <vector>

#include "ops/engine/array/ndarray.h"

namespace mxpool {

struct Selection {
  struct Choice {
    Axis range;
    std::optional<NDArray> list;  // a one-dimensional array; if set, `range` is not used
  };

  std::vector<Choice> axes;
  // The shape of the result. It has as many elements as were chosen, but axes may be dropped, added
  // or split.
  Shape shape;
};

// A view if the selection is one unbroken run of elements, as in MXNet, and else a new array.
MXPOOL_API NDArray Select(const NDArray& array, const Selection& selection);

// `value` is broadcast and converted. Where a list repeats an index, its last value is kept.
MXPOOL_API void Assign(NDArray& array, const Selection& selection, const NDArray& value);

}  // namespace mxpool

#include "ops/families/indexing/functions.h"

#include "ops/families/autograd/define.h"
#include "ops/families/shape/reshape.h"

namespace mxpool::nd {

Array View(const Array& a, const Shape& shape) {
  return Recorded("reshape", {a}, [=](const Arrays& in) { return ReshapedView(in[0], shape); });
}

Array Index(const Array& a, const Selection& selection) {
  return Recorded("indexing", {a}, [=](const Arrays& in) { return Select(in[0], selection); });
}

}  // namespace mxpool::nd

// MXNet's operators that take a shape from a second array, whose values they never read.
#include "ops/families/convert/functions.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

using MaybeAxes = const std::optional<Integers>&;
using Place = std::optional<int64_t>;

NDArray BroadcastLike(In lhs, In rhs, MaybeAxes lhs_axes, MaybeAxes rhs_axes) {
  const Integers own = lhs_axes.value_or(Integers{});
  const Integers other = rhs_axes.value_or(Integers{});
  if (own.size() != other.size() || (own.empty() && (lhs_axes || rhs_axes)))
    throw InvalidArgument("lhs_axes and rhs_axes must be equally long, and not empty");
  const Shape& like = rhs.shape();
  Shape shape = own.empty() ? like : lhs.shape();
  for (size_t i = 0; i < own.size(); ++i)
    shape = shape.With(shape.CheckAxis(own[i]), like[like.CheckAxis(other[i])]);
  return nd::BroadcastTo(lhs, shape);
}

// A run of a shape's dimensions. Either end may count from the back.
std::pair<const int64_t*, const int64_t*> DimsOf(const Shape& shape, Place begin, Place end) {
  const auto place = [&](int64_t axis) { return axis < 0 ? axis + shape.rank() : axis; };
  const int64_t first = place(begin.value_or(0));
  const int64_t last = place(end.value_or(shape.rank()));
  if (first < 0 || first > last || last > shape.rank())
    throw InvalidArgument(StrCat("axes ", first, " to ", last, " are no part of shape ", shape));
  return {shape.begin() + first, shape.begin() + last};
}

NDArray ReshapeLike(In lhs, In rhs, Place lhs_begin, Place lhs_end, Place rhs_begin,
                    Place rhs_end) {
  const Shape& shape = lhs.shape();
  const auto replaced = DimsOf(shape, lhs_begin, lhs_end);
  const auto taken = DimsOf(rhs.shape(), rhs_begin, rhs_end);
  Integers dims(shape.begin(), replaced.first);
  dims.insert(dims.end(), taken.first, taken.second);
  dims.insert(dims.end(), replaced.second, shape.end());
  return nd::Reshape(lhs, dims);
}

NDArray SliceLike(In data, In shape_like, const Integers& axes) {
  const Shape& shape = data.shape();
  const Shape& like = shape_like.shape();
  if (axes.empty() && like.rank() != shape.rank())
    throw InvalidArgument(StrCat("shapes ", shape, " and ", like, " differ in rank; give axes"));
  std::vector<nd::Range> ranges(shape.rank());
  for (size_t i = 0; i < (axes.empty() ? ranges.size() : axes.size()); ++i) {
    const int axis = axes.empty() ? static_cast<int>(i) : shape.CheckAxis(axes[i]);
    if (like[like.CheckAxis(axis)] > shape[axis])
      throw InvalidArgument(
          StrCat("axis ", axis, " is longer in shape ", like, " than in ", shape));
    ranges[axis].stop = like[axis];
  }
  return nd::Slice(nd::DenseForm(data), ranges);
}

const bool kShapeLikeDefined = [] {
  const std::vector<Role> roles = {Role::kMoved, Role::kTemplate};
  Define("broadcast_like(lhs, rhs, lhs_axes=None, rhs_axes=None)",
         "lhs, broadcast to the shape of rhs.", BroadcastLike)
      .Roles(roles);
  Define("reshape_like(lhs, rhs, lhs_begin=None, lhs_end=None, rhs_begin=None, rhs_end=None)",
         "lhs, in the shape of rhs.", ReshapeLike)
      .Roles(roles);
  Define("slice_like(data, shape_like, axes=())",
         "The start of each axis, as long as it is in shape_like.", SliceLike)
      .Roles(roles);
  return true;
}();

}  // namespace
}  // namespace mxpool

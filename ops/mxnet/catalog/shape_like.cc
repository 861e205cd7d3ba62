// MXNet's operators that take a shape from a second array, whose values they never read.
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

using Integers = std::vector<int64_t>;

struct BroadcastLikeParams : Parameters<BroadcastLikeParams> {
  std::optional<Integers> lhs_axes, rhs_axes;
  DMLC_DECLARE_PARAMETER(BroadcastLikeParams) {
    DMLC_DECLARE_FIELD(lhs_axes).set_default("None");
    DMLC_DECLARE_FIELD(rhs_axes).set_default("None");
  }
};

struct ReshapeLikeParams : Parameters<ReshapeLikeParams> {
  std::optional<int64_t> lhs_begin, lhs_end, rhs_begin, rhs_end;
  DMLC_DECLARE_PARAMETER(ReshapeLikeParams) {
    DMLC_DECLARE_FIELD(lhs_begin).set_default("None");
    DMLC_DECLARE_FIELD(lhs_end).set_default("None");
    DMLC_DECLARE_FIELD(rhs_begin).set_default("None");
    DMLC_DECLARE_FIELD(rhs_end).set_default("None");
  }
};

struct SliceLikeParams : Parameters<SliceLikeParams> {
  Integers axes;
  DMLC_DECLARE_PARAMETER(SliceLikeParams) { DMLC_DECLARE_FIELD(axes).set_default("()"); }
};

DMLC_REGISTER_PARAMETER(BroadcastLikeParams);
DMLC_REGISTER_PARAMETER(ReshapeLikeParams);
DMLC_REGISTER_PARAMETER(SliceLikeParams);

NDArray RunBroadcastLike(const BroadcastLikeParams& params, const Arrays& in) {
  const Integers own = params.lhs_axes.value_or(Integers{});
  const Integers other = params.rhs_axes.value_or(Integers{});
  if (own.size() != other.size() || (own.empty() && (params.lhs_axes || params.rhs_axes)))
    throw InvalidArgument("lhs_axes and rhs_axes must be equally long, and not empty");
  const Shape& like = in[1].shape();
  Shape shape = own.empty() ? like : in[0].shape();
  for (size_t i = 0; i < own.size(); ++i)
    shape = shape.With(shape.CheckAxis(own[i]), like[like.CheckAxis(other[i])]);
  return NDArray::Result(Broadcast(Operand(in[0]), shape));
}

// A run of a shape's dimensions. Either end may count from the back.
std::pair<const int64_t*, const int64_t*> DimsOf(const Shape& shape, std::optional<int64_t> begin,
                                                 std::optional<int64_t> end) {
  const auto place = [&](int64_t axis) { return axis < 0 ? axis + shape.rank() : axis; };
  const int64_t first = place(begin.value_or(0));
  const int64_t last = place(end.value_or(shape.rank()));
  if (first < 0 || first > last || last > shape.rank())
    throw InvalidArgument(StrCat("axes ", first, " to ", last, " are no part of shape ", shape));
  return {shape.begin() + first, shape.begin() + last};
}

NDArray RunReshapeLike(const ReshapeLikeParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  const auto replaced = DimsOf(shape, params.lhs_begin, params.lhs_end);
  const auto taken = DimsOf(in[1].shape(), params.rhs_begin, params.rhs_end);
  Integers dims(shape.begin(), replaced.first);
  dims.insert(dims.end(), taken.first, taken.second);
  dims.insert(dims.end(), replaced.second, shape.end());
  return NDArray::Result(Reshape(Operand(in[0]), Shape(dims)));
}

NDArray RunSliceLike(const SliceLikeParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  const Shape& like = in[1].shape();
  Integers axes = params.axes;
  if (axes.empty() && like.rank() != shape.rank())
    throw InvalidArgument(StrCat("shapes ", shape, " and ", like, " differ in rank; give axes"));
  for (int axis = 0; params.axes.empty() && axis < shape.rank(); ++axis) axes.push_back(axis);
  Region ranges = WholeRegion(shape);
  for (const int64_t given : axes) {
    const int axis = shape.CheckAxis(given);
    ranges[axis].count = like[like.CheckAxis(axis)];
    if (ranges[axis].count > shape[axis])
      throw InvalidArgument(
          StrCat("axis ", axis, " is longer in shape ", like, " than in ", shape));
  }
  return NDArray::Result(Slice(Operand(in[0]), ranges));
}

const bool kShapeLikeDefined = [] {
  const std::vector<Role> roles = {Role::kMoved, Role::kTemplate};
  Define<BroadcastLikeParams>("broadcast_like", {"lhs", "rhs"},
                              "lhs, broadcast to the shape of rhs.", RunBroadcastLike)
      .Roles(roles);
  Define<ReshapeLikeParams>("reshape_like", {"lhs", "rhs"}, "lhs, in the shape of rhs.",
                            RunReshapeLike)
      .Roles(roles);
  Define<SliceLikeParams>("slice_like", {"data", "shape_like"},
                          "The start of each axis, as long as it is in shape_like.", RunSliceLike)
      .Roles(roles);
  return true;
}();

}  // namespace
}  // namespace mxpool

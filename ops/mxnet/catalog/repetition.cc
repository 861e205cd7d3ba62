// MXNet's operators that repeat values.
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

using Integers = std::vector<int64_t>;

struct TileParams : Parameters<TileParams> {
  Integers reps;
  DMLC_DECLARE_PARAMETER(TileParams) { DMLC_DECLARE_FIELD(reps); }
};

struct RepeatParams : Parameters<RepeatParams> {
  int64_t repeats;
  std::optional<int64_t> axis;
  DMLC_DECLARE_PARAMETER(RepeatParams) {
    DMLC_DECLARE_FIELD(repeats);
    DMLC_DECLARE_FIELD(axis).set_default("None");
  }
};

struct BroadcastAxisParams : Parameters<BroadcastAxisParams> {
  Integers axis, size;
  DMLC_DECLARE_PARAMETER(BroadcastAxisParams) {
    DMLC_DECLARE_FIELD(axis).set_default("()");
    DMLC_DECLARE_FIELD(size).set_default("()");
  }
};

DMLC_REGISTER_PARAMETER(TileParams);
DMLC_REGISTER_PARAMETER(RepeatParams);
DMLC_REGISTER_PARAMETER(BroadcastAxisParams);

// Splits an axis into the two axes `from`, one of which has length 1, broadcasts them to `to`, and
// merges them again.
ExprPtr Stretched(const ExprPtr& values, int axis, const Shape& from, const Shape& to) {
  const Shape& shape = values->shape();
  return Reshape(Broadcast(Reshape(values, shape.Replace(axis, from)), shape.Replace(axis, to)),
                 shape.With(axis, to.size()));
}

// The shorter of the shape and `reps` gets ones in front.
NDArray RunTile(const TileParams& params, const Arrays& in) {
  Integers dims(in[0].shape().begin(), in[0].shape().end());
  if (params.reps.size() > dims.size())
    dims.insert(dims.begin(), params.reps.size() - dims.size(), 1);
  ExprPtr values = Reshape(Operand(in[0]), Shape(dims));
  auto axis = static_cast<int>(dims.size() - params.reps.size());
  for (const int64_t times : params.reps) {
    if (times < 1) throw InvalidArgument(StrCat("each of reps must be positive, not ", times));
    if (times > 1) values = Stretched(values, axis, {1, dims[axis]}, {times, dims[axis]});
    ++axis;
  }
  return NDArray::Result(values);
}

NDArray RunRepeat(const RepeatParams& params, const Arrays& in) {
  if (params.repeats < 0)
    throw InvalidArgument(StrCat("repeats cannot be negative: ", params.repeats));
  const Shape shape = params.axis ? in[0].shape() : Shape{in[0].shape().size()};
  const int axis = shape.CheckAxis(params.axis.value_or(0));
  return NDArray::Result(Stretched(Reshape(Operand(in[0]), shape), axis, {shape[axis], 1},
                                   {shape[axis], params.repeats}));
}

NDArray RunBroadcastAxis(const BroadcastAxisParams& params, const Arrays& in) {
  if (params.axis.size() != params.size.size())
    throw InvalidArgument("axis and size must be equally long");
  Shape shape = in[0].shape();
  for (size_t i = 0; i < params.axis.size(); ++i) {
    const int axis = shape.CheckAxis(params.axis[i]);
    if (shape[axis] != 1)
      throw InvalidArgument(StrCat("axis ", axis, " of shape ", shape, " is not of length 1"));
    shape = shape.With(axis, params.size[i]);
  }
  return NDArray::Result(Broadcast(Operand(in[0]), shape));
}

const bool kRepetitionDefined = [] {
  Define<TileParams>("tile", {"data"}, "The whole array, repeated along each axis.", RunTile)
      .Roles({Role::kMoved});
  Define<RepeatParams>("repeat", {"data"}, "Each entry of an axis, repeated in place.", RunRepeat)
      .Roles({Role::kMoved});
  Define<BroadcastAxisParams>("broadcast_axis", {"data"},
                              "The values repeated along some axes of length 1.", RunBroadcastAxis)
      .Aliases({"broadcast_axes"})
      .Roles({Role::kMoved});
  return true;
}();

}  // namespace
}  // namespace mxpool

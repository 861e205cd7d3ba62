// MXNet's operators that rearrange values.
#include <numeric>

#include "ops/families/convert/functions.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/reshape_codes.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

using Bounds = const std::vector<std::optional<int64_t>>&;

template <typename Run>
Operator& DefineMove(std::string_view schema, const char* summary, Run run) {
  return Define(schema, summary, run).Roles({Role::kMoved});
}

NDArray MxnetReshape(In data, Integers codes, bool reverse, const Integers& target_shape,
                     bool keep_highest) {
  if (codes.empty()) {  // the old form, in which 0 is inferred
    codes = target_shape;
    if (codes.empty()) throw InvalidArgument("shape must be given");
    std::replace(codes.begin(), codes.end(), 0, -1);
    if (keep_highest) codes[0] = 0;
  }
  return nd::Reshape(data, ApplyReshapeCodes(data.shape(), codes, reverse));
}

NDArray SwapAxis(In data, int64_t dim1, int64_t dim2) {
  Integers order(data.shape().rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[data.shape().CheckAxis(dim1)], order[data.shape().CheckAxis(dim2)]);
  return nd::Transpose(data, order);
}

int UnitAxis(const Shape& shape, int64_t given) {
  const int axis = shape.CheckAxis(given);
  if (shape[axis] != 1)
    throw InvalidArgument(StrCat("axis ", axis, " of shape ", shape, " is not of length 1"));
  return axis;
}

NDArray Squeeze(In data, const std::optional<Integers>& axes) {
  const Shape& shape = data.shape();
  std::vector<bool> may_drop(shape.rank(), !axes);
  for (const int64_t axis : axes.value_or(Integers{})) may_drop[UnitAxis(shape, axis)] = true;
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!may_drop[axis] || shape[axis] != 1) dims.push_back(shape[axis]);
  }
  return nd::Reshape(data, AtLeastOneAxis(Shape(dims)));
}

// A length of 0 stays as it is.
NDArray MxnetBroadcast(In data, Integers dims) {
  const Integers own = data.shape();
  for (size_t axis = 0; own.size() == dims.size() && axis < dims.size(); ++axis) {
    if (dims[axis] == 0) dims[axis] = own[axis];
  }
  return nd::BroadcastTo(data, dims);
}

NDArray BroadcastAxis(In data, const Integers& axes, const Integers& sizes) {
  if (axes.size() != sizes.size()) throw InvalidArgument("axis and size must be equally long");
  Shape shape = data.shape();
  for (size_t i = 0; i < axes.size(); ++i) shape = shape.With(UnitAxis(shape, axes[i]), sizes[i]);
  return nd::BroadcastTo(data, shape);
}

// The same range of some axes. Unlike `slice`, these give dense results.
NDArray SliceOfAxes(In data, const Integers& axes, nd::Range range) {
  std::vector<nd::Range> ranges(data.shape().rank());
  for (const int64_t axis : axes) ranges[data.shape().CheckAxis(axis)] = range;
  return nd::Slice(nd::DenseForm(data), ranges);
}

Arrays Split(In data, int64_t count, int64_t given_axis, bool squeeze_axis) {
  const Shape& shape = data.shape();
  const int axis = shape.CheckAxis(given_axis);
  const int64_t length = shape[axis] / count;
  if (shape[axis] % count != 0 || (squeeze_axis && length != 1)) {
    throw InvalidArgument(StrCat("axis ", axis, " of shape ", shape, " does not split into ", count,
                                 " parts of ", squeeze_axis ? "length 1" : "equal length"));
  }
  const Shape each =
      squeeze_axis ? AtLeastOneAxis(shape.Replace(axis, {})) : shape.With(axis, length);
  return RecordedAll("split", {data}, [=](const Arrays& in) {
    const NDArray whole(ValuesOf(in[0]));
    Arrays parts;
    for (int64_t i = 0; i < count; ++i)
      parts.push_back(ShapedAs(SliceOfAxes(whole, {axis}, {i * length, (i + 1) * length}), each));
    return parts;
  });
}

NDArray MxnetSlice(In data, Bounds begin, Bounds end, Bounds step) {
  if (end.size() != begin.size() || begin.size() > static_cast<size_t>(data.shape().rank()) ||
      (!step.empty() && step.size() != begin.size())) {
    throw InvalidArgument(StrCat(
        "begin, end and step must be equally long, and no longer than shape ", data.shape()));
  }
  std::vector<nd::Range> ranges(begin.size());
  for (size_t i = 0; i < begin.size(); ++i)
    ranges[i] = {begin[i], end[i], step.empty() ? 1 : step[i].value_or(1)};
  return nd::Slice(data, ranges);
}

NDArray SliceAxis(In data, int64_t given_axis, int64_t begin, std::optional<int64_t> end) {
  const Shape& shape = data.shape();
  const int axis = shape.CheckAxis(given_axis);
  NDArray part = SliceOfAxes(data, {axis}, {begin, end});
  if (part.shape()[axis] == 0 || begin < -shape[axis] || end.value_or(0) > shape[axis])
    throw InvalidArgument(
        StrCat("begin and end do not name a part of axis ", axis, " of shape ", shape));
  return part;
}

const bool kShapeDefined = [] {
  DefineMove("Reshape(data, shape=None, reverse=False, target_shape=None, keep_highest=False)",
             "The values in another shape, which may use the codes 0 to -4.", MxnetReshape)
      .Aliases({"reshape"})
      .KeepsValues();
  DefineMove("Flatten(data)", "The values with all axes after the first merged.",
             [](In data) { return nd::Reshape(data, AsMatrix(data.shape())); })
      .Aliases({"flatten"})
      .KeepsValues();
  DefineMove(
      "expand_dims(data, axis)", "The values with a new axis of length 1.",
      [](In data, int64_t axis) { return nd::Reshape(data, WithNewAxis(data.shape(), axis)); })
      .KeepsValues();
  DefineMove("squeeze(data, axis=None)", "The values without axes of length 1.", Squeeze)
      .KeepsValues();
  DefineMove("transpose(data, axes=None)", "The axes in another order; reversed by default.",
             nd::Transpose);
  DefineMove("SwapAxis(data, dim1=0, dim2=0)", "The values with two axes exchanged.", SwapAxis)
      .Aliases({"swapaxes"});
  DefineMove("broadcast_to(data, shape)", "The values repeated along axes of length 1.",
             MxnetBroadcast);
  DefineMove("broadcast_axis(data, axis=(), size=())",
             "The values repeated along some axes of length 1.", BroadcastAxis)
      .Aliases({"broadcast_axes"});
  DefineMove("tile(data, reps)", "The whole array, repeated along each axis.", nd::Tile);
  DefineMove("repeat(data, repeats, axis=None)", "Each entry of an axis, repeated in place.",
             [](In data, int64_t repeats, std::optional<int64_t> axis) {
               return nd::Repeat(axis ? data : ShapedAs(data, {data.shape().size()}), repeats,
                                 axis.value_or(0));
             });
  DefineMove(
      "Concat(dim=1)", "The arrays joined along an axis.",
      [](const Arrays& in, int64_t dim) { return nd::Concatenate({in.begin(), in.end()}, dim); })
      .Aliases({"concat"})
      .Ignores<int64_t>({"num_args"});
  DefineMove("stack(axis=0)", "The arrays joined along a new axis.",
             [](const Arrays& in, int64_t axis) { return nd::Stack({in.begin(), in.end()}, axis); })
      .Ignores<int64_t>({"num_args"});
  DefineMove("SliceChannel(data, num_outputs, axis=1, squeeze_axis=False)",
             "Equal parts along an axis.", Split)
      .Aliases({"split"})
      .Counts([](Call& call) {
        call.num_outputs = call.Get<int64_t>("num_outputs");
        if (call.num_outputs < 1 || call.num_outputs > Call::kMostOutputs)
          throw InvalidArgument(StrCat("num_outputs must be from 1 to ", Call::kMostOutputs,
                                       ", not ", call.num_outputs));
      });
  DefineMove("slice(data, begin, end, step=None)", "A range of each of the first axes.", MxnetSlice)
      .Aliases({"crop"});
  DefineMove("slice_axis(data, axis, begin, end=None)", "A range of one axis.", SliceAxis);
  DefineMove("reverse(data, axis)", "The values with some axes run backwards.",
             [](In data, const Integers& axes) { return SliceOfAxes(data, axes, {{}, {}, -1}); })
      .Aliases({"flip"})
      .KeepsShape();
  return true;
}();

}  // namespace
}  // namespace mxpool

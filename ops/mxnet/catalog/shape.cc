// MXNet's operators that rearrange values.
#include <numeric>

#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/reshape_codes.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/mxnet/catalog/shared_params.h"

namespace mxpool {

DMLC_REGISTER_PARAMETER(SliceParams);
DMLC_REGISTER_PARAMETER(ConcatParams);

namespace {

using Integers = std::vector<int64_t>;

struct ReshapeParams : Parameters<ReshapeParams> {
  Integers shape;
  bool reverse;
  Integers target_shape;
  bool keep_highest;
  DMLC_DECLARE_PARAMETER(ReshapeParams) {
    DMLC_DECLARE_FIELD(shape).set_default("None");
    DMLC_DECLARE_FIELD(reverse).set_default("False");
    DMLC_DECLARE_FIELD(target_shape).set_default("None");
    DMLC_DECLARE_FIELD(keep_highest).set_default("False");
  }
};

struct TransposeParams : Parameters<TransposeParams> {
  Integers axes;
  DMLC_DECLARE_PARAMETER(TransposeParams) { DMLC_DECLARE_FIELD(axes).set_default("None"); }
};

struct SwapParams : Parameters<SwapParams> {
  int64_t dim1, dim2;
  DMLC_DECLARE_PARAMETER(SwapParams) {
    DMLC_DECLARE_FIELD(dim1).set_default("0");
    DMLC_DECLARE_FIELD(dim2).set_default("0");
  }
};

struct ExpandParams : Parameters<ExpandParams> {
  int64_t axis;
  DMLC_DECLARE_PARAMETER(ExpandParams) { DMLC_DECLARE_FIELD(axis); }
};

struct SqueezeParams : Parameters<SqueezeParams> {
  std::optional<Integers> axis;
  DMLC_DECLARE_PARAMETER(SqueezeParams) { DMLC_DECLARE_FIELD(axis).set_default("None"); }
};

struct BroadcastParams : Parameters<BroadcastParams> {
  Integers shape;
  DMLC_DECLARE_PARAMETER(BroadcastParams) { DMLC_DECLARE_FIELD(shape); }
};

struct StackParams : Parameters<StackParams> {
  int64_t axis;
  DMLC_DECLARE_PARAMETER(StackParams) { DMLC_DECLARE_FIELD(axis).set_default("0"); }
};

struct SplitParams : Parameters<SplitParams> {
  int64_t num_outputs, axis;
  bool squeeze_axis;
  DMLC_DECLARE_PARAMETER(SplitParams) {
    DMLC_DECLARE_FIELD(num_outputs);
    DMLC_DECLARE_FIELD(axis).set_default("1");
    DMLC_DECLARE_FIELD(squeeze_axis).set_default("False");
  }
  int64_t NumOutputs() const {
    if (num_outputs >= 1 && num_outputs <= Call::kMostOutputs) return num_outputs;
    throw InvalidArgument(
        StrCat("num_outputs must be from 1 to ", Call::kMostOutputs, ", not ", num_outputs));
  }
};

struct SliceAxisParams : Parameters<SliceAxisParams> {
  int64_t axis, begin;
  std::optional<int64_t> end;
  DMLC_DECLARE_PARAMETER(SliceAxisParams) {
    DMLC_DECLARE_FIELD(axis);
    DMLC_DECLARE_FIELD(begin);
    DMLC_DECLARE_FIELD(end).set_default("None");
  }
};

struct ReverseParams : Parameters<ReverseParams> {
  Integers axis;
  DMLC_DECLARE_PARAMETER(ReverseParams) { DMLC_DECLARE_FIELD(axis); }
};

DMLC_REGISTER_PARAMETER(ReverseParams);
DMLC_REGISTER_PARAMETER(ReshapeParams);
DMLC_REGISTER_PARAMETER(TransposeParams);
DMLC_REGISTER_PARAMETER(SwapParams);
DMLC_REGISTER_PARAMETER(ExpandParams);
DMLC_REGISTER_PARAMETER(SqueezeParams);
DMLC_REGISTER_PARAMETER(BroadcastParams);
DMLC_REGISTER_PARAMETER(StackParams);
DMLC_REGISTER_PARAMETER(SplitParams);
DMLC_REGISTER_PARAMETER(SliceAxisParams);

NDArray Reshaped(const NDArray& array, const Shape& shape) {
  return NDArray::Result(Reshape(Operand(array), shape));
}

NDArray RunReshape(const ReshapeParams& params, const Arrays& in) {
  Integers codes = params.shape;
  if (codes.empty()) {  // the old form, in which 0 is inferred
    codes = params.target_shape;
    if (codes.empty()) throw InvalidArgument("shape must be given");
    std::replace(codes.begin(), codes.end(), 0, -1);
    if (params.keep_highest) codes[0] = 0;
  }
  return Reshaped(in[0], ApplyReshapeCodes(in[0].shape(), codes, params.reverse));
}

NDArray RunTranspose(const TransposeParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  Dims order;
  for (int axis = shape.rank() - 1; params.axes.empty() && axis >= 0; --axis) order.push_back(axis);
  for (const int64_t given : params.axes) {
    const int axis = shape.CheckAxis(given);
    if (std::count(order.begin(), order.end(), axis) > 0) {
      throw InvalidArgument(StrCat("axis ", axis, " is repeated"));
    }
    order.push_back(axis);
  }
  if (order.size() != shape.rank()) {
    throw InvalidArgument(StrCat("axes must name each axis of shape ", shape));
  }
  return NDArray::Result(Transpose(Operand(in[0]), order));
}

NDArray RunSwapAxis(const SwapParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  Dims order(shape.begin(), shape.end());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[shape.CheckAxis(params.dim1)], order[shape.CheckAxis(params.dim2)]);
  return NDArray::Result(Transpose(Operand(in[0]), order));
}

// The new axis, and the shape that has it.
std::pair<int, Shape> Expanded(const Shape& shape, int64_t axis) {
  Integers dims(shape.begin(), shape.end());
  dims.push_back(1);
  const int place = Shape(dims).CheckAxis(axis);
  std::rotate(dims.begin() + place, dims.end() - 1, dims.end());
  return {place, Shape(dims)};
}

NDArray RunSqueeze(const SqueezeParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  std::vector<bool> may_drop(shape.rank(), !params.axis);
  for (const int64_t given : params.axis.value_or(Integers{})) {
    const int axis = shape.CheckAxis(given);
    if (shape[axis] != 1) {
      throw InvalidArgument(StrCat("axis ", axis, " of shape ", shape, " is not of length 1"));
    }
    may_drop[axis] = true;
  }
  Dims dims;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!may_drop[axis] || shape[axis] != 1) dims.push_back(shape[axis]);
  }
  return Reshaped(in[0], AtLeastOneAxis(Shape(dims)));
}

NDArray RunBroadcast(const BroadcastParams& params, const Arrays& in) {
  Integers dims = params.shape;
  for (int axis = 0; in[0].shape().rank() == Shape(dims).rank() && axis < Shape(dims).rank();
       ++axis) {
    if (dims[axis] == 0) dims[axis] = in[0].shape()[axis];
  }
  return NDArray::Result(Broadcast(Operand(in[0]), Shape(dims)));
}

NDArray RunConcat(const ConcatParams& params, const Arrays& in) {
  return NDArray::Result(Concatenate(Operands(in), in[0].shape().CheckAxis(params.dim)));
}

NDArray RunStack(const StackParams& params, const Arrays& in) {
  const auto [axis, shape] = Expanded(in[0].shape(), params.axis);
  std::vector<ExprPtr> parts = Operands(in);
  for (ExprPtr& part : parts) {
    if (part->shape() != in[0].shape()) {
      throw InvalidArgument(StrCat("shapes ", in[0].shape(), " and ", part->shape(), " differ"));
    }
    part = Reshape(part, shape);
  }
  return NDArray::Result(Concatenate(parts, axis));
}

Arrays RunSplit(const SplitParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  const int axis = shape.CheckAxis(params.axis);
  const int64_t length = shape[axis] / params.num_outputs;
  if (shape[axis] % params.num_outputs != 0 || (params.squeeze_axis && length != 1)) {
    throw InvalidArgument(StrCat("axis ", axis, " of shape ", shape, " does not split into ",
                                 params.num_outputs, " parts of ",
                                 params.squeeze_axis ? "length 1" : "equal length"));
  }
  const ExprPtr whole = Operand(in[0]);
  Arrays parts;
  for (int64_t i = 0; i < params.num_outputs; ++i) {
    ExprPtr part = Slice(whole, With(WholeRegion(shape), axis, {i * length, 1, length}));
    if (params.squeeze_axis) part = Reshape(part, AtLeastOneAxis(shape.Replace(axis, {})));
    parts.push_back(NDArray::Result(part));
  }
  return parts;
}

// As a Python slice.
Axis RangeOf(int64_t dim, std::optional<int64_t> begin, std::optional<int64_t> end, int64_t step) {
  if (step == 0) throw InvalidArgument("a step cannot be 0");
  step = std::clamp(step, -dim - 1, dim + 1);
  const int64_t low = step > 0 ? 0 : -1;
  const auto bound = [&](int64_t at) { return std::clamp(at < 0 ? at + dim : at, low, dim + low); };
  const int64_t start = begin ? bound(*begin) : (step > 0 ? 0 : dim - 1);
  const int64_t stop = end ? bound(*end) : (step > 0 ? dim : -1);
  const int64_t reach = step > 0 ? stop - start : start - stop;
  return reach > 0 ? Axis{start, step, CeilDiv(reach, std::abs(step))} : Axis{};
}

NDArray RunSlice(const SliceParams& params, const Arrays& in) {
  return NDArray::Result(Slice(Operand(in[0]), RangesOf(params, in[0].shape())));
}

NDArray RunSliceAxis(const SliceAxisParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  const int axis = shape.CheckAxis(params.axis);
  const Axis range = RangeOf(shape[axis], params.begin, params.end, 1);
  if (range.count == 0 || params.begin < -shape[axis] || params.end.value_or(0) > shape[axis]) {
    throw InvalidArgument(
        StrCat("begin and end do not name a part of axis ", axis, " of shape ", shape));
  }
  return NDArray::Result(Slice(Operand(in[0]), With(WholeRegion(shape), axis, range)));
}

NDArray RunReverse(const ReverseParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  Region ranges = WholeRegion(shape);
  for (const int64_t given : params.axis) {
    const int axis = shape.CheckAxis(given);
    ranges[axis] = RangeOf(shape[axis], {}, {}, -1);
  }
  return NDArray::Result(Slice(Operand(in[0]), ranges));
}

template <typename Params, typename Run>
Operator& DefineMove(const char* name, const Names& inputs, const char* summary, Run run) {
  return Define<Params>(name, inputs, summary, run).Roles({Role::kMoved});
}

const bool kShapeDefined = [] {
  DefineMove<ReshapeParams>("Reshape", {"data"},
                            "The values in another shape, which may use the codes 0 to -4.",
                            RunReshape)
      .Aliases({"reshape"});
  DefineMove<NoParams>(
      "Flatten", {"data"}, "The values with all axes after the first merged.",
      [](const NoParams&, const Arrays& in) { return Reshaped(in[0], AsMatrix(in[0].shape())); })
      .Aliases({"flatten"});
  DefineMove<ExpandParams>("expand_dims", {"data"}, "The values with a new axis of length 1.",
                           [](const ExpandParams& params, const Arrays& in) {
                             return Reshaped(in[0], Expanded(in[0].shape(), params.axis).second);
                           });
  DefineMove<SqueezeParams>("squeeze", {"data"}, "The values without axes of length 1.",
                            RunSqueeze);
  DefineMove<TransposeParams>("transpose", {"data"},
                              "The axes in another order; reversed by default.", RunTranspose);
  DefineMove<SwapParams>("SwapAxis", {"data"}, "The values with two axes exchanged.", RunSwapAxis)
      .Aliases({"swapaxes"});
  DefineMove<BroadcastParams>("broadcast_to", {"data"},
                              "The values repeated along axes of length 1.", RunBroadcast);
  DefineMove<ConcatParams>("Concat", {}, "The arrays joined along an axis.", RunConcat)
      .Aliases({"concat"})
      .Ignores<int64_t>({"num_args"});
  DefineMove<StackParams>("stack", {}, "The arrays joined along a new axis.", RunStack)
      .Ignores<int64_t>({"num_args"});
  DefineMove<SplitParams>("SliceChannel", {"data"}, "Equal parts along an axis.", RunSplit)
      .Aliases({"split"});
  DefineMove<SliceParams>("slice", {"data"}, "A range of each of the first axes.", RunSlice)
      .Aliases({"crop"});
  DefineMove<SliceAxisParams>("slice_axis", {"data"}, "A range of one axis.", RunSliceAxis);
  DefineMove<ReverseParams>("reverse", {"data"}, "The values with some axes run backwards.",
                            RunReverse)
      .Aliases({"flip"})
      .KeepsShape();
  return true;
}();

}  // namespace

Region RangesOf(const SliceParams& params, const Shape& shape) {
  const size_t count = params.begin.size();
  if (params.end.size() != count || count > static_cast<size_t>(shape.rank()) ||
      (!params.step.empty() && params.step.size() != count)) {
    throw InvalidArgument(
        StrCat("begin, end and step must be equally long, and no longer than shape ", shape));
  }
  Region ranges = WholeRegion(shape);
  for (int i = 0; i < static_cast<int>(count); ++i) {
    ranges[i] = RangeOf(shape[i], params.begin[i], params.end[i],
                        params.step.empty() ? 1 : params.step[i].value_or(1));
  }
  return ranges;
}

}  // namespace mxpool

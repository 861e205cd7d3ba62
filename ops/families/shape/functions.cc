#include <algorithm>

#include "ops/families/autograd/define.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "ops/families/sparse/csr.h"

namespace mxpool::nd {
namespace {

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

std::vector<ExprPtr> InOneType(const Arrays& parts) {
  if (parts.empty()) throw InvalidArgument("there is nothing to join");
  const DType dtype = PromotedType(parts);
  std::vector<ExprPtr> values = Operands(parts);
  for (ExprPtr& part : values) part = Cast(part, dtype);
  return values;
}

// Splits an axis into the two axes `from`, one of which has length 1, broadcasts them to `to`, and
// merges them again.
ExprPtr Stretched(const ExprPtr& values, int axis, const Shape& from, const Shape& to) {
  const Shape& shape = values->shape();
  return Reshape(Broadcast(Reshape(values, shape.Replace(axis, from)), shape.Replace(axis, to)),
                 shape.With(axis, to.size()));
}

}  // namespace

Array Reshape(const Array& a, const Integers& shape) {
  return Derived("reshape", {a},
                 [to = Shape(shape)](const Arrays& in) { return Reshape(ValuesOf(in[0]), to); });
}

Array Transpose(const Array& a, const Integers& axes) {
  const Shape& shape = a->shape();
  Dims order;
  for (int axis = shape.rank() - 1; axes.empty() && axis >= 0; --axis) order.push_back(axis);
  for (const int64_t given : axes) {
    const int axis = shape.CheckAxis(given);
    if (std::count(order.begin(), order.end(), axis) > 0)
      throw InvalidArgument(StrCat("axis ", axis, " is repeated"));
    order.push_back(axis);
  }
  if (order.size() != shape.rank())
    throw InvalidArgument(StrCat("axes must name each axis of shape ", shape));
  return Derived("transpose", {a},
                 [=](const Arrays& in) { return Transpose(ValuesOf(in[0]), order); });
}

Array BroadcastTo(const Array& a, const Integers& shape) {
  return Derived("broadcast_to", {a},
                 [to = Shape(shape)](const Arrays& in) { return Broadcast(ValuesOf(in[0]), to); });
}

Array Slice(const Array& a, const std::vector<Range>& ranges) {
  const Shape& shape = a->shape();
  if (ranges.size() > static_cast<size_t>(shape.rank()))
    throw InvalidArgument(StrCat(ranges.size(), " ranges are too many for shape ", shape));
  Region region = WholeRegion(shape);
  for (int i = 0; i < static_cast<int>(ranges.size()); ++i)
    region[i] = RangeOf(shape[i], ranges[i].start, ranges[i].stop, ranges[i].step);
  const auto rows = [=](const Arrays& in) {
    const bool is_of_rows =
        in[0].stype() == StorageType::kCsr && region[1].Covers(in[0].shape()[1]);
    return is_of_rows ? std::optional(CsrRows(in[0], region[0])) : std::nullopt;
  };
  return Derived(
      "slice", {a}, [=](const Arrays& in) { return Slice(ValuesOf(in[0]), region); }, rows);
}

Array Concatenate(const std::vector<Array>& parts, int64_t axis) {
  const auto dense = [=](const Arrays& in) {
    const std::vector<ExprPtr> values = InOneType(in);
    return Concatenate(values, values[0]->shape().CheckAxis(axis));
  };
  const auto rows = [=](const Arrays& in) {
    const ExprPtr whole = dense(in);  // checks the shapes
    const bool joins = std::all_of(in.begin(), in.end(), [&](const NDArray& part) {
      return part.stype() == StorageType::kCsr && part.context() == whole->context() &&
             part.dtype() == whole->dtype();
    });
    return joins && whole->shape().CheckAxis(axis) == 0
               ? std::optional(JoinCsr(in, whole->context()))
               : std::nullopt;
  };
  return Derived("concatenate", {parts.begin(), parts.end()}, dense, rows);
}

Array Stack(const std::vector<Array>& parts, int64_t axis) {
  return Derived("stack", {parts.begin(), parts.end()}, [=](const Arrays& in) {
    std::vector<ExprPtr> values = InOneType(in);
    const Shape shape = WithNewAxis(in[0].shape(), axis);
    for (ExprPtr& part : values) {
      if (part->shape() != in[0].shape())
        throw InvalidArgument(StrCat("shapes ", in[0].shape(), " and ", part->shape(), " differ"));
      part = Reshape(part, shape);
    }
    return Concatenate(values, shape.CheckAxis(axis));
  });
}

// The shorter of the shape and `times` gets ones in front.
Array Tile(const Array& a, const Integers& times) {
  Integers dims = a.shape();
  if (times.size() > dims.size()) dims.insert(dims.begin(), times.size() - dims.size(), 1);
  return Derived("tile", {a}, [=](const Arrays& in) {
    ExprPtr values = Reshape(ValuesOf(in[0]), Shape(dims));
    auto axis = static_cast<int>(dims.size() - times.size());
    for (const int64_t count : times) {
      if (count < 1) throw InvalidArgument(StrCat("each of reps must be positive, not ", count));
      if (count > 1) values = Stretched(values, axis, {1, dims[axis]}, {count, dims[axis]});
      ++axis;
    }
    return values;
  });
}

Array Repeat(const Array& a, int64_t times, int64_t axis) {
  if (times < 0) throw InvalidArgument(StrCat("repeats cannot be negative: ", times));
  return Derived("repeat", {a}, [times, along = a->shape().CheckAxis(axis)](const Arrays& in) {
    const int64_t length = in[0].shape()[along];
    return Stretched(ValuesOf(in[0]), along, {length, 1}, {length, times});
  });
}

}  // namespace mxpool::nd

// MXNet's operators that choose between values.
#include "ops/families/convert/functions.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/define.h"

namespace mxpool {
namespace {

// The condition has the values' shape, or one entry for each row.
NDArray MxnetWhere(In condition, In x, In y) {
  const Shape& shape = x.shape();
  RequireShape("y", y.shape(), shape);
  const bool by_row = shape.rank() > 0 && condition.shape() == Shape{shape[0]};
  if (!by_row) RequireShape("condition", condition.shape(), shape);
  return nd::Where(ShapedAs(Detached(condition), by_row ? AlongAxis(shape, 0) : shape), x, y);
}

NDArray MxnetOneHot(In ids, int64_t depth, const nd::Operand& on, const nd::Operand& off,
                    DType dtype) {
  if (on.real == 1 && off.real == 0) return nd::OneHot(ids, depth, dtype);
  return nd::Where(nd::OneHot(ids, depth, DType::kBool), nd::Full({}, on, dtype, ids.context()),
                   nd::Full({}, off, dtype, ids.context()));
}

// The steps lie along `axis`, and the batch along the other of the first two.
int BatchAxis(int64_t axis, const Shape& shape) {
  if (axis != 0 && axis != 1) throw InvalidArgument(StrCat("axis must be 0 or 1, not ", axis));
  if (shape.rank() < 2)
    throw InvalidArgument(StrCat("the data has shape ", shape, ", but needs steps and a batch"));
  return 1 - static_cast<int>(axis);
}

NDArray SequenceMask(In data, MaybeIn lengths, bool /*use_sequence_length*/,
                     const nd::Operand& value, int64_t axis) {
  const Shape& shape = data.shape();
  const int batch = BatchAxis(axis, shape);
  if (!lengths) return nd::Identity(nd::DenseForm(data));
  RequireShape("sequence_length", lengths->shape(), {shape[batch]});
  const ExprPtr ends =
      Reshape(lengths->Operand(ContextOf({data, *lengths})), AlongAxis(shape, batch));
  return nd::Where(NDArray(WithinLengths(shape, 1 - batch, ends)), data,
                   nd::Full({}, value, data.dtype(), ends->context()));
}

const bool kMaskingDefined = [] {
  Define("where(condition, x, y)", "x where the condition is not 0, and y elsewhere.", MxnetWhere)
      .Roles({Role::kSelector, Role::kMoved, Role::kMoved})
      .InfersShapes([](const Call&, Shapes& shapes) {
        const std::optional<Shape> values = shapes.in[1] ? shapes.in[1] : shapes.in[2];
        for (size_t i = 0; values && i < shapes.in.size(); ++i) shapes.Suggest(i, *values);
      });
  Define("one_hot(indices, depth, on_value=1, off_value=0, dtype=float32)",
         "A new last axis, with on_value at each index and off_value elsewhere.", MxnetOneHot)
      .Roles({Role::kIds})
      .TypedBy("dtype");
  Define("SequenceMask(data, sequence_length, use_sequence_length=False, value=0, axis=0)",
         "The sequences, with `value` past the end of each.", SequenceMask)
      .LastInputIf("use_sequence_length")
      .Roles({Role::kData, Role::kSelector})
      .InfersShapes([](const Call& call, Shapes& shapes) {
        if (const auto& data = shapes.in[0])
          shapes.Suggest(1, {(*data)[BatchAxis(call.Get<int64_t>("axis"), *data)]});
      });
  return true;
}();

}  // namespace
}  // namespace mxpool

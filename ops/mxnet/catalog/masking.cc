// MXNet's operators that choose between values.
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/shape/reshape.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct OneHotParams : Parameters<OneHotParams> {
  int64_t depth;
  Number on_value, off_value;
  DType dtype;
  DMLC_DECLARE_PARAMETER(OneHotParams) {
    DMLC_DECLARE_FIELD(depth);
    DMLC_DECLARE_FIELD(on_value).set_default("1");
    DMLC_DECLARE_FIELD(off_value).set_default("0");
    DMLC_DECLARE_FIELD(dtype).set_default("float32");
  }
};

struct SequenceParams : Parameters<SequenceParams> {
  bool use_sequence_length;
  Number value;
  int64_t axis;
  DMLC_DECLARE_PARAMETER(SequenceParams) {
    DMLC_DECLARE_FIELD(use_sequence_length).set_default("False");
    DMLC_DECLARE_FIELD(value).set_default("0");
    DMLC_DECLARE_FIELD(axis).set_default("0");
  }
  int64_t NumInputs(int64_t /*declared*/) const { return use_sequence_length ? 2 : 1; }
};

DMLC_REGISTER_PARAMETER(OneHotParams);
DMLC_REGISTER_PARAMETER(SequenceParams);

// The condition has the values' shape, or one entry for each row.
NDArray RunWhere(const NoParams& /*params*/, const Arrays& in) {
  const Shape& shape = in[1].shape();
  RequireShape("y", in[2].shape(), shape);
  const bool by_row = shape.rank() > 0 && in[0].shape() == Shape{shape[0]};
  if (!by_row) RequireShape("condition", in[0].shape(), shape);
  const std::vector<ExprPtr> operands = Operands(in);
  return NDArray::Result(Select(by_row ? Reshape(operands[0], AlongAxis(shape, 0)) : operands[0],
                                operands[1], operands[2]));
}

void WhereShapes(const NoParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape> values = shapes.in[1] ? shapes.in[1] : shapes.in[2];
  for (size_t i = 0; values && i < shapes.in.size(); ++i) shapes.Suggest(i, *values);
}

NDArray RunOneHot(const OneHotParams& params, const Arrays& in) {
  if (params.depth < 0) throw InvalidArgument(StrCat("depth cannot be negative: ", params.depth));
  const Context context = in[0].context();
  std::vector<int64_t> dims(in[0].shape().begin(), in[0].shape().end());
  dims.push_back(1);
  const ExprPtr ids = Reshape(Cast(Operand(in[0]), DType::kInt64), Shape(dims));
  const ExprPtr is_on = Map(Function::kEqual, ids, Iota(context, params.depth));
  if (params.on_value.real == 1 && params.off_value.real == 0)
    return NDArray::Result(Cast(is_on, params.dtype));
  const auto filled = [&](Number value) {
    return Constant(context, is_on->shape(), params.dtype, value);
  };
  return NDArray::Result(Select(is_on, filled(params.on_value), filled(params.off_value)));
}

void OneHotTypes(const OneHotParams& params, DTypes& dtypes) { dtypes.out[0] = params.dtype; }

// The steps lie along `axis`, and the batch along the other of the first two.
int BatchAxis(const SequenceParams& params, const Shape& shape) {
  if (params.axis != 0 && params.axis != 1)
    throw InvalidArgument(StrCat("axis must be 0 or 1, not ", params.axis));
  if (shape.rank() < 2)
    throw InvalidArgument(StrCat("the data has shape ", shape, ", but needs steps and a batch"));
  return 1 - static_cast<int>(params.axis);
}

NDArray RunSequenceMask(const SequenceParams& params, const Arrays& in) {
  const Shape& shape = in[0].shape();
  const int batch = BatchAxis(params, shape);
  const std::vector<ExprPtr> operands = Operands(in);
  if (!params.use_sequence_length) return NDArray::Result(operands[0]);
  RequireShape("sequence_length", in[1].shape(), {shape[batch]});
  return NDArray::Result(
      Select(WithinLengths(shape, 1 - batch, Reshape(operands[1], AlongAxis(shape, batch))),
             operands[0], Constant(operands[0]->context(), shape, in[0].dtype(), params.value)));
}

void SequenceShapes(const SequenceParams& params, Shapes& shapes) {
  if (const auto& data = shapes.in[0]) shapes.Suggest(1, {(*data)[BatchAxis(params, *data)]});
}

const bool kMaskingDefined = [] {
  Define<NoParams>("where", {"condition", "x", "y"},
                   "x where the condition is not 0, and y elsewhere.", RunWhere)
      .Roles({Role::kSelector, Role::kMoved, Role::kMoved})
      .InfersShapes(WhereShapes);
  Define<OneHotParams>("one_hot", {"indices"},
                       "A new last axis, with on_value at each index and off_value elsewhere.",
                       RunOneHot)
      .Roles({Role::kIds})
      .InfersTypes(OneHotTypes);
  Define<SequenceParams>("SequenceMask", {"data", "sequence_length"},
                         "The sequences, with `value` past the end of each.", RunSequenceMask)
      .Roles({Role::kData, Role::kSelector})
      .InfersShapes(SequenceShapes);
  return true;
}();

}  // namespace
}  // namespace mxpool

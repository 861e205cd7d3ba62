// MXNet's operators that take one element from each row.
#include "ops/families/embedding/pick.h"

#include "ops/engine/expr/stored.h"
#include "ops/engine/read/upload.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/ids.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/shape/transpose.h"
#include "ops/mxnet/registry/operator.h"

namespace mxpool {
namespace {

struct PickParams : Parameters<PickParams> {
  int64_t axis;
  bool keepdims;
  std::string mode;
  DMLC_DECLARE_PARAMETER(PickParams) {
    DMLC_DECLARE_FIELD(axis).set_default("-1");
    DMLC_DECLARE_FIELD(keepdims).set_default("False");
    DMLC_DECLARE_FIELD(mode).set_default("clip");
  }
};

DMLC_REGISTER_PARAMETER(PickParams);

// in[1] has an id for each line of in[0] along `axis`. The result has `shape`.
NDArray PickAlong(const char* name, const Arrays& in, int axis, IdMode mode, const Shape& shape) {
  const Context context = ContextOf(in);
  const int64_t length = in[0].shape()[axis];
  const ExprPtr ids = Stored(ResolveIds(name, in[1], length, mode, context));
  const ExprPtr lines = MoveAxis(Upload(in[0].Snapshot(), context), axis, in[0].shape().rank() - 1);
  const ExprPtr picked = Pick(Reshape(lines, {shape.size(), length}), Reshape(ids, {shape.size()}));
  return NDArray::Result(Reshape(Rewrite(picked), shape), in[0].is_external());
}

IdMode ModeOf(const PickParams& params) {
  return static_cast<IdMode>(Choose("mode", params.mode, {"clip", "wrap"}));
}

Shape PickedShape(const PickParams& params, const Shape& data, const std::optional<Shape>& index) {
  const int axis = data.CheckAxis(params.axis);
  const Shape kept = data.With(axis, 1);
  const Shape dropped = AtLeastOneAxis(data.Replace(axis, {}));
  if (index && *index != kept) RequireShape("index", *index, dropped);
  return params.keepdims ? kept : dropped;
}

NDArray RunPick(const PickParams& params, const Arrays& in) {
  return PickAlong("pick", in, in[0].shape().CheckAxis(params.axis), ModeOf(params),
                   PickedShape(params, in[0].shape(), in[1].shape()));
}

void PickShapes(const PickParams& params, Shapes& shapes) {
  ModeOf(params);
  if (const auto& data = shapes.in[0]) shapes.out[0] = PickedShape(params, *data, shapes.in[1]);
}

int64_t PickLimit(const PickParams& params, const Shapes& shapes) {
  const std::optional<Shape>& data = shapes.in[0];
  return data && ModeOf(params) == IdMode::kClip ? (*data)[data->CheckAxis(params.axis)] : 0;
}

Shape BatchTakenShape(const Shape& rows, const Shape& indices) {
  if (rows.rank() >= 2 && rows.With(rows.rank() - 1, 1).size() == indices.size()) return indices;
  throw InvalidArgument(
      StrCat("needs an array of rows and one index for each, not shapes ", rows, " and ", indices));
}

NDArray RunBatchTake(const NoParams& /*params*/, const Arrays& in) {
  return PickAlong("batch_take", in, in[0].shape().rank() - 1, IdMode::kClip,
                   BatchTakenShape(in[0].shape(), in[1].shape()));
}

void BatchTakeShapes(const NoParams& /*params*/, Shapes& shapes) {
  const std::optional<Shape>& rows = shapes.in[0];
  const std::optional<Shape>& indices = shapes.in[1];
  if (rows && indices) shapes.out[0] = BatchTakenShape(*rows, *indices);
}

int64_t BatchTakeLimit(const NoParams& /*params*/, const Shapes& shapes) {
  const std::optional<Shape>& rows = shapes.in[0];
  return rows ? (*rows)[rows->CheckAxis(-1)] : 0;
}

NDArray RunCrossEntropy(const NoParams& /*params*/, const Arrays& in) {
  RequireFloats(in[0].dtype());
  const Shape& shape = in[0].shape();
  if (shape.rank() != 2) throw InvalidArgument(StrCat("the data must be a matrix, not ", shape));
  RequireShape("label", in[1].shape(), {shape[0]});
  const NDArray logs(Softmax(Cast(Operand(in[0]), ComputeType(in[0].dtype())), 1, true));
  const NDArray picked =
      PickAlong("softmax_cross_entropy", {logs, in[1]}, 1, IdMode::kRaise, {shape[0]});
  const ExprPtr sum = Reduce(Reduction::kSum, picked.Snapshot(), {0});
  return NDArray::Result(Cast(Map(Function::kNegative, sum), in[0].dtype()));
}

void CrossEntropyShapes(const NoParams& /*params*/, Shapes& shapes) {
  if (const auto& data = shapes.in[0]) shapes.Suggest(1, {(*data)[data->CheckAxis(0)]});
  shapes.out[0] = Shape{1};
}

const bool kPickDefined = [] {
  Define<NoParams>("softmax_cross_entropy", {"data", "label"},
                   "The sum over rows of minus the label's log-probability.", RunCrossEntropy)
      .Roles({Role::kData, Role::kIds})
      .InfersShapes(CrossEntropyShapes);
  Define<PickParams>("pick", {"data", "index"},
                     "One element from each line along an axis, at its index.", RunPick)
      .Aliases({"choose_element_0index"})
      .Roles({Role::kData, Role::kIds})
      .InfersShapes(PickShapes)
      .LimitsIds(PickLimit);
  Define<NoParams>("batch_take", {"a", "indices"}, "One element from each row, at its index.",
                   RunBatchTake)
      .Roles({Role::kData, Role::kIds})
      .InfersShapes(BatchTakeShapes)
      .LimitsIds(BatchTakeLimit);
  return true;
}();

}  // namespace
}  // namespace mxpool

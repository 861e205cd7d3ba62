#include "ops/families/reduce/segment_reduce.h"

#include "ops/engine/expr/stored.h"
#include "ops/families/reduce/segment_reduce_kernel.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

int64_t EntriesPerSegment(const NodeSpec& node) {
  return node.inputs[0]->shape()[0] / std::max<int64_t>(node.shape[0], 1) + 1;
}

class SegmentReduceExpr final : public Primitive<SegmentReduceOp> {
 public:
  SegmentReduceExpr(const NodeSpec& node, SegmentReduceOp op)
      : Primitive(node, op, static_cast<double>(EntriesPerSegment(node))),
        steps_(EntriesPerSegment(node)) {}

  Scratch Needs(const Region& /*region*/, Survey& /*survey*/) const override { return {}; }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const SegmentTask task{op().reduction,
                           input().dtype(),
                           StoredInput(*this, 0).data(),
                           StoredInput(*this, 1).data_as<int64_t>(),
                           StoredInput(*this, 2).data_as<int64_t>(),
                           shape()[1],
                           op().length,
                           op().divisor,
                           op().along_rows,
                           region[0],
                           region[1],
                           out};
    Stream& stream = workspace.stream();
    VisitComputeType(task.dtype, [&](auto zero) {
      using Kernel = ReduceSegments<decltype(zero)>;
      const Kernel kernel{task, stream.on_gpu() ? 1 : Kernel::kMaxWidth};
      ForEach(stream, region[0].count * kernel.groups(), kernel, 4 * steps_);
    });
  }

 private:
  int64_t steps_;
};

}  // namespace

const Kind SegmentReduceOp::kKind = Register<SegmentReduceExpr>("segment_reduce", "a reduction");

ExprPtr SegmentReduce(const Expr& dense, const DenseArray& values, const DenseArray& indices,
                      const DenseArray& starts) {
  const ReduceOp& op = *dense.As<ReduceOp>();
  const Shape shape{starts.shape().size() - 1, values.shape().SizeFrom(1)};
  return MakeExpr<SegmentReduceExpr>(
      {dense.context(), shape, dense.dtype(), {Stored(values), Stored(indices), Stored(starts)}},
      {op.reduction, dense.input().shape()[op.axis], op.divisor,
       dense.shape().SizeFrom(op.axis) == 1});
}

}  // namespace mxpool

#include "ops/families/sparse/spread_rows.h"

#include <algorithm>

#include "ops/engine/expr/stored.h"
#include "ops/engine/plan/planner.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
#include "ops/families/sparse/row_index.h"

namespace mxpool {
namespace {

class SpreadRowsExpr final : public Primitive<SpreadRowsOp> {
 public:
  SpreadRowsExpr(const NodeSpec& node, SpreadRowsOp op)
      : Primitive(node, op), index_(StoredInput(*this, 1)) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    const size_t lists = 2 * region[0].count * sizeof(int64_t);
    const Scratch own = Scratch::Local(lists) + Scratch::Staging(context().is_gpu() ? lists : 0);
    if (input().shape()[0] == 0) return own;
    return own + survey.ToRead(input(), With(region, 0, Axis::ListedLater(region[0].count)));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    Stream& stream = workspace.stream();
    const int64_t count = region[0].count;
    // Two lists: each wanted row's place among the rows that are present, and then the slots of
    // those rows.
    auto* lists = workspace.Take<int64_t>(2 * count);
    int64_t* host = stream.on_gpu() ? workspace.TakeStaging<int64_t>(2 * count) : lists;
    index_.Find(stream, region[0], lists);
    if (stream.on_gpu()) stream.Download(host, lists, count * sizeof(int64_t));
    int64_t met = 0;
    for (int64_t i = 0; i < count; ++i) {
      if (host[i] == kAbsent) continue;
      host[count + met] = host[i];
      host[i] = met++;
    }
    if (stream.on_gpu()) stream.Upload(lists, host, (count + met) * sizeof(int64_t));

    const Region computed = With(region, 0, Axis::Listed(lists + count, met));
    const std::byte* values = met > 0 ? Read(input(), computed, workspace) : out;
    const Shape shape = ShapeOf(computed);
    Gather(stream, dtype(), values, shape, With(WholeRegion(shape), 0, Axis::Listed(lists, count)),
           out);
  }

 private:
  RowIndex index_;
};

}  // namespace

const Kind SpreadRowsOp::kKind = Register<SpreadRowsExpr>("spread_rows", kInputsOrigin);

ExprPtr SpreadRows(const ExprPtr& values, const DenseArray& rows, int64_t num_rows) {
  const DenseArray aligned = rows.is_aligned() ? rows : Materialize(Stored(rows), rows.context());
  return MakeExpr<SpreadRowsExpr>({values->context(),
                                   values->shape().With(0, num_rows),
                                   values->dtype(),
                                   {values, Stored(aligned)}});
}

}  // namespace mxpool

#include "ops/families/topk/extreme.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/families/elementwise/map.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/topk/nan_check.h"
#include "ops/families/topk/results_kernel.h"
#include "ops/families/topk/search.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

// Shorter rows are reduced, not searched: their scores are likely to be computed for another reader
// anyway, and a search spends its first columns on filling the heap.
constexpr int64_t kShortestRow = 4096;
// How many scores the plain reduction (`composite_`) reads at a time when it is the fallback.
constexpr int64_t kFallbackScores = 64 * 1024;

bool Locates(Reduction reduction) {
  return reduction == Reduction::kArgmax || reduction == Reduction::kArgmin;
}

// The fewest rows for which a search pays, given that ruling out NaN reads the table once more. Max
// and min need more rows, because their plain reduction carries no indices and so is cheaper.
int64_t FewestRows(Reduction reduction) { return Locates(reduction) ? 8 : 24; }

bool IsWide(Reduction reduction, const Shape& shape) {
  return shape.back() >= kShortestRow && shape.size() / shape.back() >= FewestRows(reduction);
}

bool CanSearch(const Route& route) { return route.fuses && !route.head.may_give_nan(); }

class ExtremeExpr final : public Primitive<ExtremeOp> {
 public:
  ExtremeExpr(const NodeSpec& node, ExtremeOp op)
      : Primitive(node, op, static_cast<double>(node.inputs[0]->shape().back())),
        order_{op.reduction == Reduction::kMin || op.reduction == Reduction::kArgmin},
        search_(Route::Choose(input(), 1), 1, order_),
        composite_(Reduce(op.reduction, inputs()[0], {1})) {}

  Scratch Needs(const Region& region, Survey& survey) const override {
    const Axis& rows = region[0];
    if (!Searches(rows)) return survey.ToEvaluate(*composite_, InComposite(rows));
    const Scratch fallback =
        Scratch::Local(std::min(kFallbackScores, rows.count * kShortestRow) * sizeof(float)) +
        survey.AtLeast(*composite_, InComposite(rows));
    return fallback.Max(NanCheck::Needs() + Scratch::Local(rows.count * sizeof(int64_t)) +
                        search_.Needs(region, survey));
  }

  void Write(const Region& region, std::byte* out, Workspace workspace) const override {
    const Axis& rows = region[0];
    const Axis left =
        Searches(rows) ? WriteBySearch(rows, out, workspace) : Axis::Whole(rows.count);
    Evaluate(*composite_, InComposite(rows.Part(left.start, left.count)),
             out + left.start * SizeOf(dtype()), workspace);
  }

 private:
  static Region InComposite(const Axis& rows) { return {rows, Axis::Whole(1)}; }

  bool Searches(const Axis& rows) const {
    return rows.count >= FewestRows(op().reduction) && CanSearch(search_.route());
  }

  // Returns the span of the rows that are still to be written.
  Axis WriteBySearch(const Axis& rows, std::byte* out, Workspace workspace) const {
    Stream& stream = workspace.stream();
    const bool locates = Locates(op().reduction);
    NanCheck check(rows.count, workspace);
    std::byte* unwanted = workspace.Take(rows.count * sizeof(int64_t));
    // A softmax needs no check: one NaN makes its whole row NaN, which marks the row as doubtful.
    const bool checks = search_.route().head.softmax() == nullptr;
    Found found =
        search_.Run({rows}, {}, workspace, checks ? Search::Sink(std::ref(check)) : nullptr);
    if (!check.Passed()) return Axis::Whole(rows.count);
    ForEach(stream, rows.count,
            WriteBest{found.entries, search_.route().taken, 1, order_, Axis::Whole(rows.count),
                      DType::kFloat32, DType::kInt64, locates ? unwanted : out,
                      locates ? out : unwanted});
    if (!locates) {  // redo zeros: the plain reduction's order of merging decides their sign
      std::vector<float> values(rows.count);
      stream.Download(values.data(), out, rows.count * sizeof(float));
      for (int64_t row = 0; row < rows.count; ++row) {
        if (values[row] == 0) found.doubtful.push_back(row);
      }
    }
    if (found.doubtful.empty()) return Axis::Whole(0);
    const auto [first, last] = std::minmax_element(found.doubtful.begin(), found.doubtful.end());
    return {*first, 1, *last - *first + 1};
  }

  Order order_;
  Search search_;
  ExprPtr composite_;
};

}  // namespace

const Kind ExtremeOp::kKind = Register<ExtremeExpr>("extreme", "a reduction");

bool ReducesBySearch(Reduction reduction, const Expr& scores) {
  return IsWide(reduction, scores.shape()) && CanSearch(Route::Choose(scores, 1));
}

ExprPtr ReduceHead(Reduction reduction, const ExprPtr& input, const Dims& axes) {
  const Shape& shape = input->shape();
  const int last = shape.rank() - 1;
  Dims others;
  for (const int64_t axis : axes) {
    if (axis != last) others.push_back(axis);
  }
  if (reduction == Reduction::kSum || others.size() == axes.size() || !IsWide(reduction, shape))
    return Reduce(reduction, input, axes);
  const int64_t rows = shape.size() / shape.back();
  const ExprPtr matrix = Rewrite(Reshape(input, {rows, shape.back()}));
  if (!ReducesBySearch(reduction, *matrix)) return Reduce(reduction, input, axes);
  const DType dtype = Locates(reduction) ? DType::kInt64 : input->dtype();
  const ExprPtr best =
      MakeExpr<ExtremeExpr>({input->context(), {rows}, dtype, {matrix}}, {reduction});
  return Reduce(reduction, Reshape(best, shape.With(last, 1)), others);
}

}  // namespace mxpool

#include "ops/families/topk/extreme.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "ops/families/elementwise/map.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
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

bool CanSearch(const Route& route) {
  const std::vector<HeadStep>& steps = route.head.steps;
  return route.fuses && std::none_of(steps.begin(), steps.end(),
                                     [](const HeadStep& step) { return step.may_give_nan; });
}

// A reduction returns NaN if there is one, but top-k puts NaN last and its screens would never show
// it. This sink proves that a product has no NaN, by checking that the operands are too small for
// any sum to overflow.
class NanCheck {
 public:
  static Scratch Needs() { return Scratch::Local(sizeof(int64_t)); }

  explicit NanCheck(Workspace& workspace)
      : stream_(workspace.stream()), on_device_(workspace.Take<int64_t>(1)) {
    Fill(stream_, DType::kInt64, {}, reinterpret_cast<std::byte*>(on_device_), 1);
  }

  void operator()(const Piece& piece, Workspace /*workspace*/) {
    constexpr float kLargestFactor = 0x1p56F;  // the depth is at most 2^14
    const ProductTask& task = *piece.product;
    if (piece.first == 0) Check(task.left, task.rows * task.depth, kLargestFactor);
    const bool has_gaps = task.right_depth_stride == 1 && task.right_column_stride != task.depth;
    if (stream_.on_gpu() || (task.has_plain_right() && !has_gaps)) {
      Check(task.right, task.columns * task.depth, kLargestFactor);
    } else {
      CheckColumns(task, kLargestFactor);
    }
    if (task.bias != nullptr) Check(task.bias, task.columns, INFINITY);
  }

  bool Passed() const {
    int64_t exceeds = 0;
    stream_.Download(&exceeds, on_device_, sizeof(exceeds));
    return exceeds == 0 && !on_host_;
  }

 private:
  void Check(const std::byte* values, int64_t count, float limit) {
    const FlagExcess body{reinterpret_cast<const float*>(values), limit, on_device_};
    if (stream_.on_gpu()) return ForEach(stream_, count, body);
    ParallelFor(count, 16 * kForEachGrain,
                [&](int64_t begin, int64_t end) { CheckOnHost(body, begin, end); });
  }

  void CheckColumns(const ProductTask& task, float limit) {
    ParallelFor(task.columns, kForEachGrain / task.depth + 1, [&](int64_t begin, int64_t end) {
      float values[kChainLength];
      for (int64_t column = begin; column < end; ++column) {
        for (int64_t k = 0; k < task.depth; k += kChainLength) {
          const ProductTask part = task.Depth(k, std::min(kChainLength, task.depth - k));
          ReadColumnOnCpu(part, column, values);
          CheckOnHost({values, limit, nullptr}, 0, part.depth);
        }
      }
    });
  }

  void CheckOnHost(const FlagExcess& body, int64_t begin, int64_t end) {
    uint32_t signs = 0;
    for (int64_t i = begin; i < end; ++i) signs |= body.Headroom(i);
    if (static_cast<int32_t>(signs) < 0) on_host_ = true;
  }

  Stream& stream_;
  int64_t* on_device_;
  std::atomic<bool> on_host_{false};
};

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
    NanCheck check(workspace);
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

#include "ops/families/topk/search.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "ops/families/elementwise/map.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/topk/steps.h"

namespace mxpool {
namespace {

// The most rows that are searched together, sharing each block of the item table.
constexpr int64_t kMostRows = 4096;
// If rows are short, a GPU takes more of them at once, so that a launch has this many scores.
constexpr int64_t kLeastScoresOnGpu = int64_t{1} << 26;
// A GPU's fused search takes fewer rows if k is large, or their lists would crowd out the bounds.
constexpr int64_t kMostEntriesOnGpu = int64_t{1} << 20;
constexpr int64_t kLeastRowsOnGpu = 128;
// How many entries beyond k are taken from a head's source, before its steps are applied to them.
constexpr int64_t kSpare = 8;
// Shorter rows gain nothing by putting off a head's steps.
constexpr int64_t kLongRow = 1024;

int64_t RowsOf(const Expr& scores) { return scores.shape().size() / scores.shape().back(); }

Route RouteOver(Head head, int64_t taken) {
  bool fuses = FusedProduct::Suits(*head.source);
  if constexpr (kWithCuda) {
    if (fuses && head.source->context().is_gpu())
      fuses = FusingPaysOnGpu({RowsOf(*head.source), head.window.count, taken, {}, {}});
  }
  return {std::move(head), taken, fuses};
}

// The scaling that comes before a head's softmax, if any. The head must have a softmax.
Temperature TemperatureOf(const Head& head) {
  const auto* scaling = head.steps[0].node->As<MapOp>();
  if (scaling == nullptr) return {};
  return {scaling->scalar.As<float>(), scaling->function == Function::kDivide};
}

Scratch SelectorNeeds(Stream& stream, const SelectGoal& goal) {
  if constexpr (kWithCuda) {
    if (stream.on_gpu()) return GpuSelectorNeeds(stream, goal);
  }
  return CpuSelectorNeeds(goal);
}

std::unique_ptr<Selector> MakeSelector(const SelectGoal& goal, Workspace& workspace) {
  if constexpr (kWithCuda) {
    if (workspace.stream().on_gpu()) return MakeGpuSelector(goal, workspace);
  }
  return MakeCpuSelector(goal, workspace);
}

// Offers the window's part of each piece to a selector. Where a piece is fused, the selector's
// kernel is also the one that writes its share of a softmax's sums.
struct SelectSink {
  void operator()(const Piece& piece, Workspace /*workspace*/) const {
    const Axis& window = head.window;
    const int64_t begin = std::max(piece.first, window.start);
    const int64_t end = std::min(piece.end(), window.start + window.count);
    if (begin >= end) return;
    if (piece.product == nullptr) {
      const ScoreBlock scores{goal.dtype, piece.values, piece.count, piece.first - window.start,
                              piece.count};
      EndFirst(end - begin, 1, [&](int64_t first, int64_t count) {
        selector.Offer(scores.Columns(begin - piece.first + first, count));
      });
      return;
    }
    EndFirst(piece.count, sums != nullptr ? kSoftmaxBlock : 16, [&](int64_t first, int64_t count) {
      const ProductTask task = piece.product->Columns(first, count);
      const int64_t column = piece.first + first - window.start;
      if (sums == nullptr) return selector.Offer(task, column, nullptr);
      const ExpSumTask part = sums->Task(piece, first);
      selector.Offer(task, column, &part);
    });
  }

  // The end of a piece goes first. Scores that rise with the column are the worst case for a
  // threshold, and starting at the end lifts the threshold above the rest of the piece at once. A
  // GPU visits the best columns first anyway.
  template <typename Visit>
  void EndFirst(int64_t count, int64_t granule, const Visit& visit) const {
    const bool pays =
        !head.source->context().is_gpu() && count >= 4 * goal.k && goal.length > kSoftmaxBlock;
    const int64_t split = pays ? RoundDown(count - goal.k, granule) : 0;
    visit(split, count - split);
    if (split > 0) visit(0, split);
  }

  const Head& head;
  const SelectGoal& goal;
  Selector& selector;
  const RowSums* sums;
};

}  // namespace

Route Route::Direct(const Expr& scores, int64_t k) { return RouteOver(Head::Plain(scores), k); }

Route Route::Choose(const Expr& scores, int64_t k) {
  if (scores.shape().back() < kLongRow || scores.shape().back() / 4 < k + kSpare)
    return Direct(scores, k);
  Route route = RouteOver(Head::Of(scores), k + kSpare);
  const std::vector<HeadStep>& steps = route.head.steps;
  // Putting off the steps pays only for a fused source or an inexact step. Plain arithmetic on
  // scores that are read anyway costs less than searching some rows again.
  const bool saves = std::any_of(steps.begin(), steps.end(), [&](const HeadStep& step) {
    return route.fuses || !step.is_exact;
  });
  return saves ? route : Direct(scores, k);
}

Search::Search(Route route, int64_t k, Order order)
    : route_(std::move(route)),
      k_(k),
      order_(order),
      sweep_(source(), source().shape().rank() - 1, kSoftmaxBlock) {
  if (route_.fuses) sweep_.Fuse(route_.head.window);
  // Bounds the time between two checks for Ctrl-C. A GPU's sums need a power of two.
  const int64_t rows = std::min(RowsOf(source()), most_rows());
  sweep_.Limit(source().context().is_gpu() ? int64_t{1} << (34 - BitWidth(rows))
                                           : RoundUp((int64_t{1} << 29) / rows, kSoftmaxBlock));
}

int64_t Search::most_rows() const {
  if (!source().context().is_gpu()) return kMostRows;
  const int64_t rows =
      std::max(kMostRows, kLeastScoresOnGpu / std::max(sweep_.length(), kSoftmaxBlock));
  return route_.fuses ? std::clamp(kMostEntriesOnGpu / route_.taken, kLeastRowsOnGpu, rows) : rows;
}

SelectGoal Search::Goal(int64_t rows, int64_t block, Exclusions exclusions) const {
  return {rows,
          route_.head.window.count,
          route_.taken,
          {order_.ascending != route_.head.reverses()},
          exclusions,
          route_.fuses ? source().input(0).shape().back() : 0,
          source().dtype(),
          block};
}

Scratch Search::Needs(const Region& rows, Survey& survey) const {
  const Context context = source().context();
  const SelectGoal goal = Goal(SizeOf(rows), sweep_.Block(survey), {});
  Region best = rows;
  best.push_back(Axis::Whole(route_.taken));
  Scratch held = SelectorNeeds(ComputeStream(context), goal);
  if (route_.head.softmax() != nullptr) {
    held += RowSums::Needs(context, goal.rows, sweep_.length(), goal.block) +
            Scratch::Local(goal.rows * sizeof(ExpSum));
  }
  return held + sweep_.Needs(best, survey).Max(StepsNeed(route_.head, best, survey));
}

Found Search::Run(const Region& rows, Exclusions exclusions, Workspace& workspace,
                  const Sink& also) const {
  const Head& head = route_.head;
  const SelectGoal goal = Goal(SizeOf(rows), sweep_.Block(workspace), exclusions);
  Region best = rows;
  best.push_back(Axis::Whole(route_.taken));
  const std::unique_ptr<Selector> selector = MakeSelector(goal, workspace);
  ExpSum* totals = nullptr;
  std::optional<RowSums> sums;
  if (head.softmax() != nullptr) {
    totals = workspace.Take<ExpSum>(goal.rows);
    sums.emplace(goal.rows, sweep_.length(), goal.block, totals, workspace, TemperatureOf(head));
  }
  sweep_.Run(best, workspace, SelectSink{head, goal, *selector, sums ? &*sums : nullptr},
             [&](const Piece& piece, Workspace room) {
               if (sums) (*sums)(piece, room);
               if (also) also(piece, room);
             });
  Entry* entries = selector->Finish();
  return {entries, ApplySteps(head, best, {entries, goal.order, totals}, k_, workspace)};
}

}  // namespace mxpool

#include "ops/families/topk/rank.h"

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sweep/sweep.h"
#include "storage/device/for_each.h"

namespace mxpool {
namespace {

constexpr int64_t kMostRankedRows = 1024;

// Adds to each row's rank how many of a piece's scores come before its item.
struct RankSink {
  static Scratch Needs(int64_t rows, int64_t block) {
    return Scratch::Local(rows * CeilDiv(block, kRankBlock) * sizeof(int64_t));
  }

  void operator()(const Piece& piece, Workspace workspace) const {
    const int64_t blocks = CeilDiv(piece.count, kRankBlock);
    auto* counts = workspace.Take<int64_t>(rows * blocks);
    VisitComputeType(dtype, [&](auto zero) {
      using T = decltype(zero);
      const CountAhead<T> task{
          reinterpret_cast<const T*>(piece.values), piece.first, piece.count, items,
          reinterpret_cast<const T*>(item_scores),  exclusions,  counts,      ties};
      if constexpr (kWithCuda) {
        if (workspace.stream().on_gpu())
          return AddToRanksOnGpu(workspace.stream(), task, rows, ranks);
      }
      ForEachOnCpu(rows * blocks, task, kRankBlock);
      ForEachOnCpu(rows, AddCounts{counts, blocks, ranks}, blocks);
    });
  }

  DType dtype;
  int64_t rows;
  const int64_t* items;
  const std::byte* item_scores;
  Exclusions exclusions;
  Ties ties;
  int64_t* ranks;
};

// CountAhead's items, for the filtered rows and columns.
DenseArray PlacesOf(const DenseArray& items, const FilteredRows& filtered) {
  DenseArray own = items.View(filtered.rows.start, {filtered.rows.count});
  if (!filtered.columns) return own;
  const IndexList& columns = *filtered.columns;
  const IndexList places = IndexList(own).Resized(filtered.rows.count, "rank");
  for (int64_t& item : places) {
    const int64_t place = LowerBound(columns.begin(), int64_t{0}, columns.size(), item);
    item = place < columns.size() && columns[place] == item ? place : ~place;
  }
  return places.On(items.context());
}

// `own` has the score of each row's item.
void CountRanks(const Expr& matrix, const Expr& own, const DenseArray& items, Exclusions exclusions,
                Ties ties, int64_t* ranks) {
  const Sweep sweep(matrix, 1, kRankBlock);
  const Plan plan(matrix.context(), own.shape(), kMostRankedRows,
                  [&](const Region& tile, Survey& survey) {
                    const Scratch picking = survey.ToEvaluate(own, tile);
                    const Scratch counting = RankSink::Needs(tile[0].count, sweep.Block(survey)) +
                                             sweep.Needs({tile[0], {}}, survey);
                    return Scratch::Local(own.BytesOf(tile)) + picking.Max(counting);
                  });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    const RankSink sink{matrix.dtype(),
                        tile.size,
                        items.data_as<int64_t>() + tile.offset,
                        Read(own, tile.region, workspace),
                        exclusions.From(tile.offset),
                        ties,
                        ranks + tile.offset};
    sweep.Run({tile.region[0], {}}, workspace, sink);
  });
}

}  // namespace

DenseArray Rank(const ExprPtr& scores, const DenseArray& items, const Filter& filter, Ties ties) {
  const int64_t rows = items.shape().size();
  const int64_t columns = scores->shape().back();
  Stream& stream = ComputeStream(scores->context());
  DenseArray ranks(scores->context(), items.shape(), DType::kInt64, "rank");
  if (rows > 0) Fill(stream, DType::kInt64, {}, ranks.data(), rows);
  scores->CheckFiles();
  ForEachFiltered(filter, rows, columns, scores->context(), [&](const FilteredRows& some) {
    if (some.columns && some.columns->size() == 0) return;
    const ExprPtr matrix =
        Rewrite(Reshape(Cast(scores, ComputeType(scores->dtype())), {rows, columns}));
    const ExprPtr own = Pick(Rewrite(FilteredRows{some.rows, {}, {}}.Of(matrix)),
                             Stored(items.View(some.rows.start, {some.rows.count})));
    CountRanks(*Rewrite(some.Of(matrix)), *Rewrite(own), PlacesOf(items, some), some.exclusions(),
               ties, ranks.data_as<int64_t>() + some.rows.start);
  });
  FinishExternalReads(*scores, stream);
  return ranks;
}

}  // namespace mxpool

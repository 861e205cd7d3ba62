#include "ops/families/topk/rank.h"

#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/pick.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sweep/sweep.h"
#include "ops/families/topk/exclusions.h"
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

}  // namespace

DenseArray Rank(const ExprPtr& scores, const DenseArray& items,
                const std::optional<NDArray>& exclude, Ties ties) {
  const std::optional<NDArray> excluded = ExclusionsFor(*scores, exclude);
  const int64_t rows = items.shape().size();
  DenseArray ranks(scores->context(), items.shape(), DType::kInt64, "rank");
  if (rows == 0) return ranks;
  const ExprPtr matrix =
      Rewrite(Reshape(Cast(scores, ComputeType(scores->dtype())), {rows, scores->shape().back()}));
  const ExprPtr own = Rewrite(Pick(matrix, Stored(items.View(0, {rows}))));
  const Sweep sweep(*matrix, 1, kRankBlock);

  scores->CheckFiles();
  const Plan plan(scores->context(), {rows}, kMostRankedRows,
                  [&](const Region& tile, Survey& survey) {
                    const Scratch picking = survey.ToEvaluate(*own, tile);
                    const Scratch counting = RankSink::Needs(tile[0].count, sweep.Block(survey)) +
                                             sweep.Needs({tile[0], {}}, survey);
                    return Scratch::Local(own->BytesOf(tile)) + picking.Max(counting);
                  });
  plan.ForEachTile([&](const Tile& tile, Workspace workspace) {
    const RankSink sink{matrix->dtype(),
                        tile.size,
                        items.data_as<int64_t>() + tile.offset,
                        Read(*own, tile.region, workspace),
                        ViewOf(excluded).From(tile.offset),
                        ties,
                        ranks.data_as<int64_t>() + tile.offset};
    Fill(workspace.stream(), DType::kInt64, {}, reinterpret_cast<std::byte*>(sink.ranks),
         tile.size);
    sweep.Run({tile.region[0], {}}, workspace, sink);
  });
  FinishExternalReads(*matrix, ComputeStream(scores->context()));
  return ranks;
}

}  // namespace mxpool

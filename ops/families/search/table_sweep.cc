#include "ops/families/search/table_sweep.h"

#include <algorithm>

#include "ops/families/elementwise/cast.h"
#include "ops/families/linear/csr_product.h"
#include "ops/families/search/distances.h"
#include "ops/families/search/unit_rows.h"

namespace mxpool {
namespace {

constexpr int64_t kMostRows = 4096;
// About how many values of a table that has to be computed come in the smallest block.
constexpr int64_t kBlockValues = 1 << 16;
constexpr NamedOwner kHeldOwner("the rows of a search");

// The fewest items that are read at once from a table that has to be computed. Rounding needs 128.
int64_t GranuleFor(int64_t depth) {
  const auto fitting = static_cast<int64_t>(Pool::Get(Context::Cpu()).room() / 128) / depth;
  return std::clamp<int64_t>(std::max<int64_t>(kBlockValues / depth, depth <= 1024 ? 128 : 1), 1,
                             std::clamp<int64_t>(fitting, 1, 4096));
}

bool HasIntegers(const Table::Part& part) { return part.segment->rows->dtype() == DType::kInt64; }

}  // namespace

TableSweep::TableSweep(const Table& table, const ExprPtr& queries)
    : table_(table),
      granule_(GranuleFor(table.depth)),
      is_self_(table.parts.size() == 1 && table.parts[0].segment->rows == queries) {
  const Metric metric = table.metric;
  // Short vectors are searched faster in dense form.
  const bool is_sparse =
      table.is_sparse || (IsSparse(*queries) && table.depth > kShortCsrRow &&
                          std::none_of(table.parts.begin(), table.parts.end(), HasIntegers));
  const ExprPtr own = is_sparse ? queries : AsDense(queries, metric);
  if (is_sparse) {
    sparse_queries_ = own;
  } else {
    floats_ = metric == Metric::kCosine ? UnitRows(own) : Cast(own, DType::kFloat32);
  }
  const bool scales_first =
      metric == Metric::kCosine && (is_sparse || table.depth > kMostScreenedDepth);
  scoring_.metric = scales_first ? Metric::kDot : metric;
  scoring_.is_rounded = own->dtype() != DType::kFloat32;
  if (metric == Metric::kL2 && (scoring_.is_rounded || table.depth < kLeastScreenedDepth))
    doubles_ = Cast(own, DType::kFloat64);
  for (const Table::Part& part : table.parts) {
    sources_.push_back(SourceOf(part, own));
    scoring_.is_rounded |= part.segment->rows->dtype() != DType::kFloat32;
  }
}

TableSweep::Source TableSweep::SourceOf(const Table::Part& part, const ExprPtr& queries) const {
  const ItemSegment& segment = *part.segment;
  if (table_.is_sparse) return {&part};
  const bool has_integers = queries->dtype() == DType::kInt64 || HasIntegers(part);
  if (has_integers || sparse_queries_ != nullptr) segment.CheckRows(Axis::Whole(segment.count()));
  if (has_integers) return {&part, nullptr, {}, Distances(queries, segment.rows, segment.bias)};
  Source source{&part, scoring_.metric != table_.metric ? UnitRows(segment.rows) : segment.rows};
  if (sparse_queries_ != nullptr) return {&part, Cast(source.rows, table_.score_dtype())};
  const bool is_deep_distance = scoring_.is_distance() && table_.depth > kMostScreenedDepth;
  if (!is_deep_distance) source.lines = LinesOf(*source.rows);
  return source;
}

int64_t TableSweep::most_rows() const {
  const bool converts = sparse_queries_ != nullptr && !IsSparse(*sparse_queries_);
  return converts ? std::clamp<int64_t>(kBlockValues / table_.depth, 1, kMostRows) : kMostRows;
}

SelectGoal TableSweep::Goal(int64_t rows, int64_t k, Exclusions exclusions) const {
  int64_t length = 0;
  for (const Table::Part& part : table_.parts) length += part.segment->count();
  return {rows, length, k, table_.order(), exclusions, table_.depth, table_.score_dtype()};
}

bool TableSweep::Mirrors() const {
  return is_self_ && floats_ != nullptr && sources_[0].distances == nullptr &&
         table_.parts[0].segment->bias == nullptr && !table_.parts[0].segment->rounded &&
         table_.next_id >= 2048 && table_.depth >= 32;
}

Scratch TableSweep::Needs(const Axis& rows, Survey& survey) const {
  const Axis along = Axis::Whole(table_.depth);
  Scratch most;
  for (const Source& source : sources_) {
    const ItemSegment& segment = *source.part->segment;
    if (table_.is_sparse || source.is_in_place()) continue;
    const Axis block = survey.FirstBlock(Axis::Whole(segment.count()), granule_);
    if (source.distances != nullptr) {
      most = most.Max(survey.ToRead(*source.distances, {rows, block}));
      continue;
    }
    most = most.Max((source.lines ? Scratch{} : survey.ToRead(*source.rows, {block, along})) +
                    (segment.bias != nullptr ? survey.ToRead(*segment.bias, {block}) : Scratch{}));
  }
  if (floats_ == nullptr) return most;
  if (doubles_ != nullptr) most += survey.ToRead(*doubles_, {rows, along});
  return most + survey.ToRead(*floats_, {rows, along}) +
         ProductSearch::Needs(Goal(rows.count, 0, {}), scoring_.metric);
}

template <typename Visit>
void TableSweep::ForEachTask(const Source& source, const Axis& columns, int64_t rows,
                             Workspace workspace, const Visit& visit) const {
  const ItemSegment& segment = *source.part->segment;
  // Bounds the time between two checks for Ctrl-C.
  const int64_t longest =
      RoundUp<int64_t>((int64_t{1} << 35) / rows / std::max<int64_t>(table_.depth, 16) + 1, 256);
  const int64_t step = source.is_in_place()
                           ? longest
                           : std::min(longest, workspace.BlockLength(segment.count(), granule_));
  for (int64_t done = 0; done < columns.count; done += step) {
    CheckInterrupt();
    Workspace room = workspace;
    const Axis block = columns.Part(done, std::min(step, columns.count - done));
    FloatLines lines{nullptr, LineFormatOf(source.rows->dtype()).value_or(FloatFormat::kFloat64),
                     table_.depth};
    if (source.lines) {
      lines = *source.lines;
      lines.values += block.start * lines.stride * SizeOf(lines.format);
    } else {
      lines.values = Read(*source.rows, {block, Axis::Whole(table_.depth)}, room);
    }
    ProductTask task = segment.AsTask(lines);
    task.columns = block.count;
    if (segment.bias != nullptr) task.bias = Read(*segment.bias, {block}, room);
    visit(task, source.part->IdsAt(table_.version).From(block.start));
  }
}

void TableSweep::Run(const Axis& rows, ScoreSink& sink, Workspace workspace,
                     const Mirror* mirror) const {
  if (sparse_queries_ != nullptr) return RunSparse(rows, sink, workspace);
  const Region region{rows, Axis::Whole(table_.depth)};
  Scoring scoring = scoring_;
  if (doubles_ != nullptr)
    scoring.queries = reinterpret_cast<const double*>(Read(*doubles_, region, workspace));
  const std::byte* queries = Read(*floats_, region, workspace);
  ProductSearch search(Goal(rows.count, 0, {}), sink, workspace, scoring);
  const auto offer = [&](ProductTask task, const ItemIds& ids, const RoundedTable* ahead,
                         const Mirror* own) {
    task.left = queries;
    task.rows = rows.count;
    search.Offer(task, ids, ahead, own);
  };
  for (const Source& source : sources_) {
    const ItemSegment& segment = *source.part->segment;
    const auto offer_columns = [&](const Axis& columns, const Mirror* own) {
      ForEachTask(
          source, columns, rows.count, workspace,
          [&](const ProductTask& task, const ItemIds& ids) { offer(task, ids, nullptr, own); });
    };
    if (source.distances != nullptr) {
      OfferDistances(source, rows, sink, workspace);
    } else if (segment.rounded) {
      offer(segment.AsTask(*source.lines), source.part->IdsAt(table_.version), &*segment.rounded,
            nullptr);
    } else if (mirror == nullptr) {
      offer_columns(Axis::Whole(segment.count()), nullptr);
    } else {  // the rows first meet each other, so that both sides of a mirrored pair have a bar
      offer_columns(rows, nullptr);
      offer_columns(Axis::Whole(rows.start), mirror);
    }
  }
}

void TableSweep::RunSparse(const Axis& rows, ScoreSink& sink, Workspace workspace) const {
  const bool converts = !IsSparse(*sparse_queries_);
  const ExprPtr queries =
      converts ? AsSparse(RowsOf(sparse_queries_, rows), table_.metric) : sparse_queries_;
  const auto job = [&](const std::byte* bias, const ItemIds& ids) {
    return SparseJob{AsCsr(*queries).parts(), converts ? Axis::Whole(rows.count) : rows,
                     reinterpret_cast<const float*>(bias), ids, sink};
  };
  for (const Source& source : sources_) {
    const ItemSegment& segment = *source.part->segment;
    if (segment.postings) {
      SearchPostings(job(reinterpret_cast<const std::byte*>(segment.bias_values()),
                         source.part->IdsAt(table_.version)),
                     AsCsr(*segment.rows).parts(), *segment.postings);
      continue;
    }
    ForEachTask(source, Axis::Whole(segment.count()), rows.count, workspace,
                [&](const ProductTask& task, const ItemIds& ids) {
                  SearchLines(job(task.bias, ids), task.right, task.columns);
                });
  }
}

void TableSweep::OfferDistances(const Source& source, const Axis& rows, ScoreSink& sink,
                                Workspace workspace) const {
  const ItemIds ids = source.part->IdsAt(table_.version);
  ForEachBlock(source.part->segment->count(), granule_, workspace,
               [&](int64_t first, int64_t count, Workspace room) {
                 const auto* next = reinterpret_cast<const double*>(
                     Read(*source.distances, {rows, {first, 1, count}}, room));
                 for (int64_t row = 0; row < rows.count; ++row) {
                   for (int64_t column = first; column < first + count; ++column, ++next) {
                     if (sink.order().Clears(*next, sink.threshold(row)))
                       sink.OfferSome(row, ids, column, next, 1);
                   }
                 }
               });
}

HeldScratch::HeldScratch(Scratch room)
    : memory_(Allocate(Context::Cpu(), room.local, kHeldOwner)),
      workspace_(ComputeStream(Context::Cpu()), memory_.get(), nullptr, room) {}

}  // namespace mxpool

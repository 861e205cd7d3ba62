#include "ops/families/sparse/row_update.h"

#include <algorithm>
#include <utility>

#include "ops/engine/expr/dag.h"
#include "ops/engine/read/consumers.h"
#include "ops/engine/region/copy.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/embedding/take.h"
#include "ops/families/shape/broadcast.h"
#include "ops/families/shape/reshape.h"
#include "ops/families/sparse/index_list.h"
#include "ops/families/sparse/row_sparse.h"
#include "ops/families/sparse/row_sparse_expr.h"

namespace mxpool {
namespace {

constexpr const char* kUpdateOrigin = "an update of a row_sparse array";

using Room = PatchedRowsExpr::Room;

NodeSpec PatchOver(const ExprPtr& base, const DenseArray& values, const DenseArray& rows) {
  return {base->context(), base->shape(), base->dtype(), {base, Stored(values), Stored(rows)}};
}

// Whether only this node holds the input, and the input's buffer has just `own` references and is
// not shared with another library.
bool OwnsValues(const Expr& node, size_t input, int own = 1) {
  const std::shared_ptr<Buffer>& buffer = StoredInput(node, input).buffer();
  return node.inputs()[input].use_count() == 1 && buffer.use_count() == own &&
         !buffer->is_external();
}

// The contents of an array as its sorted rows, and its tail if it has one.
struct Layers {
  explicit Layers(const ExprPtr& contents)
      : tail(contents->Is<PatchedRowsOp>() ? static_cast<const PatchedRowsExpr*>(contents.get())
                                           : nullptr),
        sorted(tail != nullptr ? tail->inputs()[0] : contents) {}

  bool are_private() const {
    return sorted->Is<RowSparseOp>() && OwnsValues(*sorted, 0) &&
           (tail == nullptr ||
            (sorted.use_count() == 1 && OwnsValues(*tail, 1, tail->room() ? 2 : 1)));
  }

  // Call before writing to them in place.
  void BeginWrite() const {
    StoredInput(*sorted, 0).buffer()->ForgetLargestId();
    if (tail == nullptr) return;
    for (const size_t input : {1, 2}) StoredInput(*tail, input).buffer()->ForgetLargestId();
  }

  const PatchedRowsExpr* tail;
  const ExprPtr& sorted;
};

DenseArray Grown(const DenseArray& array, int64_t capacity) {
  const DenseArray grown(array.context(), array.shape().With(0, capacity), array.dtype(),
                         kUpdateOrigin);
  WriteInto(Stored(array), grown.View(0, array.shape()));
  return grown;
}

void ScatterRows(const DenseArray& rows, const DenseArray& slots, const DenseArray& target) {
  if (target.shape().size() == 0) return;
  const Axis listed = Axis::Listed(slots.data_as<int64_t>(), slots.shape().size());
  Scatter(ComputeStream(target.context()), target.dtype(), rows.data(), target.data(),
          target.shape(), With(WholeRegion(target.shape()), 0, listed));
}

// The slot of each row among the sorted ones, and in the tail.
std::pair<IndexList, IndexList> SlotsOf(const Layers& layers, const DenseArray& rows) {
  const int64_t count = rows.shape().size();
  const auto slots_in = [&](const auto& finder) {
    const DenseArray slots(rows.context(), Shape{count}, DType::kInt64, kUpdateOrigin);
    finder.Find(ComputeStream(rows.context()), Axis::Listed(rows.data_as<int64_t>(), count),
                slots.data_as<int64_t>());
    return IndexList(slots);
  };
  const PatchedRowsExpr* tail = layers.tail;
  const IndexList in_tail =
      tail != nullptr ? slots_in(tail->index()) : IndexList(count, kUpdateOrigin);
  if (tail == nullptr) std::fill(in_tail.begin(), in_tail.end(), kAbsent);
  return {slots_in(static_cast<const RowSparseExpr&>(*layers.sorted)), in_tail};
}

// Writes a patch into the layers. Returns the new contents if rows were added, else null. Every
// allocation that can be refused comes before the first write.
ExprPtr FoldIn(const Layers& layers, const DenseArray& values, const DenseArray& rows) {
  const Context context = values.context();
  const int64_t count = rows.shape().size();
  const auto [in_sorted, in_tail] = SlotsOf(layers, rows);
  const PatchedRowsExpr* tail = layers.tail;

  DenseArray tail_values =
      tail != nullptr ? StoredInput(*tail, 1) : values.View(0, values.shape().With(0, 0));
  DenseArray tail_rows = tail != nullptr ? StoredInput(*tail, 2) : rows.View(0, Shape{0});
  const int64_t before = tail_rows.shape().size();
  int64_t after = before;
  for (int64_t i = 0; i < count; ++i) {
    if (in_sorted[i] == kAbsent && in_tail[i] == kAbsent) in_tail[i] = after++;
  }
  const DenseArray sorted_slots = in_sorted.On(context);
  const DenseArray tail_slots = in_tail.On(context);

  ExprPtr contents;
  if (after > before) {
    const bool has_room =
        tail != nullptr && tail->room() && after <= tail->room()->rows.shape().size();
    const int64_t absent = layers.sorted->shape()[0] - layers.sorted->input().shape()[0];
    const int64_t capacity = std::max(after, std::min(2 * before, absent));
    const Room room =
        has_room ? *tail->room() : Room{Grown(tail_values, capacity), Grown(tail_rows, capacity)};
    tail_values = room.values.View(0, values.shape().With(0, after));
    tail_rows = room.rows.View(0, Shape{after});
    ScatterRows(rows, tail_slots, tail_rows);
    contents = std::make_shared<PatchedRowsExpr>(
        PatchOver(layers.sorted, tail_values, tail_rows),
        has_room ? tail->index().Extended(tail_rows) : RowIndex(tail_rows, capacity), room);
  }
  ScatterRows(values, sorted_slots, StoredInput(*layers.sorted, 0));
  ScatterRows(values, tail_slots, tail_values);
  return contents;
}

// Stores `values` if it is lazy and reads the target, since it would otherwise count as holding the
// target.
void LetGoOf(const NDArray& target, NDArray values) {
  if (!values.is_lazy()) return;
  {
    const std::vector<ExprPtr> nodes = InputsFirst(values.Snapshot());
    if (std::count(nodes.begin(), nodes.end(), target.Snapshot()) == 0) return;
  }
  try {
    values.Modify(false, [](const DenseArray&) {});
  } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the write then makes a copy
  }
}

}  // namespace

NDArray PatchRows(const NDArray& array, const ExprPtr& values, const DenseArray& rows) {
  const DenseArray stored = Materialize(values, array.context(), kUpdateOrigin);
  ExprPtr base = array.Snapshot();
  // Each patch slows every read, so there are at most two: a tail, and an update.
  if (base->Is<PatchedRowsOp>() && base->input().Is<PatchedRowsOp>())
    base = RowSparseOf(RowSparseParts(array)).Snapshot();
  const DenseArray aligned = rows.is_aligned() ? rows : Materialize(Stored(rows), rows.context());
  return NDArray(MakeExpr<PatchedRowsExpr>(PatchOver(base, stored, aligned)),
                 StorageType::kRowSparse);
}

void AssignRowSparse(NDArray& target, const NDArray& source) {
  const ExprPtr patch = source.Snapshot();
  if (!patch->Is<PatchedRowsOp>() || patch->inputs()[0] != target.Snapshot())
    return target.Replace(patch);
  // The patch itself may go on holding the old contents, since it hides every row that changes.
  const ExprPtr& old = patch->inputs()[0];
  const Layers layers(old);
  const bool is_private = old.use_count() == 2 && layers.are_private();  // the cell and the patch
  const DenseArray* stored =
      layers.sorted->Is<RowSparseOp>() ? StoredArray(layers.sorted->input()) : nullptr;
  const bool is_read_only = stored != nullptr && stored->buffer()->read_only();
  if (is_private && !is_read_only) {
    layers.BeginWrite();
    ExprPtr grown = FoldIn(layers, StoredInput(*patch, 1), StoredInput(*patch, 2));
    if (grown != nullptr) target.Replace(std::move(grown));
    return;
  }
  const SortedRows rows = SortedRowsOf(patch);
  const char* reason = "a write to one that another array or a result holds, or that is read-only";
  const DenseArray values = Materialize(rows.values, target.context(), reason);
  target.Replace(RowSparseOf({target.shape(), values, rows.indices}).Snapshot());
  if (!is_read_only) Pool::Get(target.context()).CountCopyOnWrite(values.bytes());
}

RowPlaces LocateRows(NDArray& target, const IndexList& rows) {
  const Context context = target.context();
  const DenseArray wanted = rows.On(context);
  IndexList missing = rows;
  for (int attempt = 0;; ++attempt) {
    // The snapshot lives only in this scope, since it would count as holding the old values.
    if (const ExprPtr contents = target.Snapshot(); Layers(contents).sorted->Is<RowSparseOp>()) {
      const Layers layers(contents);
      const DenseArray& values = StoredInput(*layers.sorted, 0);
      const auto [in_sorted, in_tail] = SlotsOf(layers, wanted);
      const IndexList absent(rows.size(), kUpdateOrigin);
      int64_t count = 0;
      for (int64_t i = 0; i < rows.size(); ++i) {
        if (in_sorted[i] == kAbsent && in_tail[i] == kAbsent) absent[count++] = rows[i];
      }
      if (count == 0 && (rows.size() == 0 || (contents.use_count() == 2 && layers.are_private() &&
                                              !values.buffer()->read_only()))) {
        layers.BeginWrite();
        return {values, in_sorted.On(context),
                layers.tail != nullptr ? StoredInput(*layers.tail, 1) : values,
                in_tail.On(context)};
      }
      missing = count > 0 ? absent.First(count) : rows.First(1);
    }
    if (attempt == 8) throw Error("other threads keep taking the array that is to be updated");
    const DenseArray listed = missing.On(context);
    const NDArray patched = PatchRows(target, Take("take", target.Snapshot(), 0, listed), listed);
    AssignRowSparse(target, patched);
  }
}

void AssignRows(NDArray& target, const NDArray& row_ids, const NDArray& values) {
  CHECK(target.stype() == StorageType::kRowSparse);
  const Context context = target.context();
  const IndexList ids(
      ResolveIds("index", row_ids, target.shape()[0], IdMode::kRaise, Context::Cpu()));
  LetGoOf(target, values);
  ExprPtr given = Cast(values.Snapshot(), target.dtype());
  given = Reshape(Broadcast(given, target.shape().Replace(0, row_ids.shape())),
                  target.shape().With(0, ids.size()));
  if (ids.size() == 0) return;
  const IndexList order = StableOrder(ids, kUpdateOrigin);
  const IndexList rows(ids.size(), kUpdateOrigin);
  int64_t count = 0;
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (i + 1 < ids.size() && ids[order[i]] == ids[order[i + 1]]) continue;
    rows[count] = ids[order[i]];
    order[count++] = order[i];
  }
  const ExprPtr last = Take("take", given, 0, order.First(count).On(given->context()));
  AssignRowSparse(target, PatchRows(target, last, rows.First(count).On(context)));
}

}  // namespace mxpool

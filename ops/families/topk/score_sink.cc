#include "ops/families/topk/score_sink.h"

namespace mxpool {

Scratch ScoreSink::Needs(int64_t rows) { return Scratch::Local(rows * sizeof(double)); }

ScoreSink::ScoreSink(const SelectGoal& goal, Workspace& workspace)
    : order_(goal.order),
      k_(goal.k),
      is_float_(goal.dtype == DType::kFloat32),
      exclusions_(goal.exclusions),
      thresholds_(workspace.Take<std::atomic<double>>(goal.rows)) {
  for (int64_t row = 0; row < goal.rows; ++row) new (thresholds_ + row) std::atomic<double>(NAN);
}

void ScoreSink::SkipRows(int64_t first) {
  exclusions_ = exclusions_.From(first);
  thresholds_ += first;
}

void ScoreSink::NoteBar(int64_t row, const Entry& bar) {
  const double value =
      is_float_ ? order_.Threshold<float>(bar, 0) : order_.Threshold<double>(bar, 0);
  // Threads share the thresholds' cache lines, so one that is unchanged is not written.
  if (value != threshold(row)) thresholds_[row].store(value, std::memory_order_relaxed);
}

template <typename T>
ScoreSink::Outcome ScoreSink::OfferSome(int64_t row, const ItemIds& ids, int64_t column,
                                        const T* values, uint64_t chosen) {
  const int64_t next = ids.lowest_to_come == ItemIds::kRising
                           ? ids.Of(column + BitWidth(chosen) - 1) + 1
                           : ids.lowest_to_come;
  Entry entries[64];
  int places[64];
  int count = 0;
  uint64_t won = 0;
  for (; chosen != 0; chosen &= chosen - 1) {
    const int at = places[count] = __builtin_ctzll(chosen);
    if (ids.Counts(column + at)) {
      entries[count++] = order_.EntryOf(values[at], ids.Of(column + at));
    } else {
      won |= uint64_t{1} << at;  // for all that is known
    }
  }
  if (count == 0) return {threshold(row), won};
  const Entry bar = Accept(row, entries, count);
  NoteBar(row, bar);
  for (int i = 0; i < count; ++i) won |= static_cast<uint64_t>(entries[i] < bar) << places[i];
  return {order_.Threshold<T>(bar, next), won};
}

template ScoreSink::Outcome ScoreSink::OfferSome(int64_t, const ItemIds&, int64_t, const float*,
                                                 uint64_t);
template ScoreSink::Outcome ScoreSink::OfferSome(int64_t, const ItemIds&, int64_t, const double*,
                                                 uint64_t);

}  // namespace mxpool

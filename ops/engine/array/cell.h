// What an array and its views share. Private to ops/engine/array.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "ops/engine/expr/expr.h"
#include "storage/array/sparse_arrays.h"
#include "storage/base/fork.h"

namespace mxpool {

struct ArrayCell {
  struct Contents {
    ExprPtr expr;  // if null, `values` is set
    DenseArray values;
  };

  static std::shared_ptr<ArrayCell> Make(DenseArray values);
  static std::shared_ptr<ArrayCell> Make(ExprPtr expr, StorageType stype);
  // Adds the cell to the list that HoldersOf searches, unless it is already there.
  static void ListAsLazy(const std::shared_ptr<ArrayCell>& cell);
  // The lazy cells whose expressions read the buffer, oldest first. Returns none if that would mean
  // looking through more than `most_cells` cells.
  static std::vector<std::shared_ptr<ArrayCell>> HoldersOf(const Buffer& buffer, size_t most_cells);

  // Take this lock inside `access` to change `contents` or the views, so that no fork sees half a
  // change.
  static std::unique_lock<std::mutex> DelayForks();

  ArrayCell(Context context, const Shape& shape, DType dtype, StorageType stype)
      : context(context), shape(shape), dtype(dtype), stype(stype) {}

  size_t bytes() const { return shape.size() * SizeOf(dtype); }

  Contents Load();
  void Store(Contents replacement);
  std::shared_ptr<ExprPtr> AddLazyView(ExprPtr expr);

  const Context context;
  const Shape shape;
  const DType dtype;
  const StorageType stype;
  // Held for a whole write. It is recursive because a signal handler may interrupt the write.
  ResetByFork<std::recursive_mutex> writer;
  ResetByFork<std::mutex> access;  // for `contents` and the views
  Contents contents;
  std::vector<std::weak_ptr<ExprPtr>> lazy_views;
  std::atomic<bool> has_views{false};
  bool is_listed = false;
};

}  // namespace mxpool

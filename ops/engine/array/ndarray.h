// The array that users hold: a handle to a cell, which holds either values or an expression.
// Views share the cell. An expression holds the buffers that its inputs had at the call, and a
// write to a buffer that is held goes to a copy, so results never change afterwards.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ops/engine/array/storing.h"
#include "ops/engine/expr/stored.h"
#include "storage/array/sparse_arrays.h"

namespace mxpool {

struct ArrayCell;
struct TapeEntry;

// The recorded step that an array is an output of (ops/families/autograd/tape.h).
struct Source {
  std::shared_ptr<TapeEntry> entry;
  int output = 0;
};

class MXPOOL_API NDArray {
 public:
  explicit NDArray(DenseArray values);
  explicit NDArray(ExprPtr expr, StorageType stype = StorageType::kDense);

  // Misaligned values count as lazy, so that no kernel reads them in place.
  static NDArray Of(const DenseArray& values) {
    return values.is_aligned() ? NDArray(values) : NDArray(Stored(values));
  }

  // A function's output, stored or lazy as Settled decides.
  static NDArray Result(const ExprPtr& expr, Use use = Use::kResult, size_t source_bytes = 0);

  // Whether it stands for values that do not exist (ops/engine/expr/placeholder.h).
  bool is_abstract() const { return is_lazy() && Snapshot()->bulk().abstract; }
  size_t bytes() const { return shape_.size() * SizeOf(dtype()); }
  Context context() const;
  const Shape& shape() const { return shape_; }
  DType dtype() const;
  StorageType stype() const;
  bool is_lazy() const;
  // Whether its values lie in memory that others can write to.
  bool is_external() const;
  bool SharesCellWith(const NDArray& other) const { return cell_ == other.cell_; }

  // The source belongs to this handle. Views do not inherit it.
  const Source& source() const { return source_; }
  void set_source(Source source) { source_ = std::move(source); }

  // An expression for the array's values as they are now.
  ExprPtr Snapshot() const;
  // A snapshot for an operator that runs on `context`. Memory that others can write to is copied
  // first, if the copy fits.
  ExprPtr Operand(Context context) const;
  // Another array with the same values. Nothing is copied until one of the two is written to.
  NDArray Share() const;
  // The stored values, or nullopt if the array is lazy or sparse. The compute stream may read them
  // without a Plan.
  std::optional<DenseArray> StoredValues() const;

  // A view of the elements from `offset` on, which shares the cell. `narrow` selects the same
  // elements from an expression, for when the array is lazy.
  NDArray View(int64_t offset, const Shape& shape,
               const std::function<ExprPtr(const ExprPtr&)>& narrow) const;

  // Calls `write` with memory that holds this dense array and that no result depends on.
  // If `write` sets every element, the old values need not be computed or copied.
  void Modify(bool sets_everything, const std::function<void(const DenseArray&)>& write);
  // Writes a lazy `value` into this array from `offset` on, in place, if nothing but `value` holds
  // this array's memory. Calls `write` with the value's expression and that memory, and then points
  // `value` at what was written. Interrupts wait meanwhile. For any other value, does nothing and
  // returns false.
  using WriteFrom = std::function<void(const ExprPtr&, const DenseArray&)>;
  bool ModifyFrom(const NDArray& value, int64_t offset, const WriteFrom& write);
  // Call before writing `value` to this array. Stores the lazy results that hold this array's
  // memory, if that costs less than copying the array, and returns whether it did. If `value` is
  // null, only memory counts as cost.
  bool StoreHolders(const NDArray* value);
  // Gives a dense array other contents of the same shape and dtype, without computing or copying
  // them. Returns false, and changes nothing, unless can_repoint.
  bool Repoint(ExprPtr contents);
  // False if the array has had views, or shares its memory with another library.
  bool can_repoint() const;
  // Gives a sparse array other contents of the same shape and dtype.
  void Replace(ExprPtr contents);

  // Whether it is stored in memory that must not be written to.
  bool is_read_only() const;
  // Whether this is a view of part of a lazy array, and so has no memory until that whole array is
  // computed.
  bool is_lazy_part() const;
  // The array's memory, for another library to use for as long as the returned pointer lives.
  // Read-only memory is exported without a copy.
  std::shared_ptr<const DenseArray> Export();

 private:
  std::shared_ptr<ArrayCell> cell_;
  int64_t offset_ = 0;
  Shape shape_;
  std::shared_ptr<ExprPtr> lazy_view_;  // for a view; emptied when the cell is stored
  Source source_;
};

using Arrays = std::vector<NDArray>;

inline bool IsSparse(const NDArray& array) { return array.stype() != StorageType::kDense; }

}  // namespace mxpool

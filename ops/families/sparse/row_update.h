// Updates some rows of a row_sparse array, at a cost proportional to those rows. An update starts
// as a patch over the array's contents, and the patch is itself a row_sparse array. Assigning the
// patch to the array folds it in. New rows go to a tail whose room doubles when it is full, so
// adding a row takes amortised constant time.
#pragma once

#include "ops/engine/array/ndarray.h"
#include "ops/families/sparse/index_list.h"

namespace mxpool {

// Returns `array` with `rows` set to `values`, which must have the array's dtype. `rows` is int64,
// distinct and in range. Both lie on the array's context.
NDArray PatchRows(const NDArray& array, const ExprPtr& values, const DenseArray& rows);

// Gives `target` the contents of `source`, a row_sparse array of its shape, dtype and context. A
// patch over `target` is written in place, unless something else holds the old values.
void AssignRowSparse(NDArray& target, const NDArray& source);

// Where some rows of an array lie: each at its slot among `values`, or else among `tail`.
struct RowPlaces {
  DenseArray values, slots;
  DenseArray tail, tail_slots;
};
// Makes `rows` writable in place, first storing any absent rows as zeros. No value changes.
RowPlaces LocateRows(NDArray& target, const IndexList& rows);

// target[row_ids] = values, with broadcasting. If an id is repeated, its last value wins.
MXPOOL_API void AssignRows(NDArray& target, const NDArray& row_ids, const NDArray& values);

}  // namespace mxpool

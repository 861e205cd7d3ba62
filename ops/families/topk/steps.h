// Applies a head's steps to only the best entries of its source.
//
// The last entry that was taken from a row stands for all that were not: it goes through the steps
// with the others, and is moved towards the best by as much as each step could have rounded. If the
// k-th result still beats that bound, no column that was left out can beat or tie it.
#pragma once

#include <vector>

#include "ops/engine/expr/survey.h"
#include "ops/families/reduce/softmax_kernel.h"
#include "ops/families/rewrite/head.h"
#include "ops/families/topk/order.h"

namespace mxpool {

struct Taken {
  Entry* entries;      // best first, on the device
  Order order;         // of the source
  const ExpSum* sums;  // for each row, if there is a softmax
};

// `best` has the axes of the rows, and then an axis as long as the entries taken from each row.
Scratch StepsNeed(const Head& head, const Region& best, Survey& survey);
// Replaces the first k entries of each row with the head's best k results. Returns the rows in
// which a column that was left out might belong among them.
std::vector<int64_t> ApplySteps(const Head& head, const Region& best, const Taken& taken, int64_t k,
                                Workspace workspace);

}  // namespace mxpool

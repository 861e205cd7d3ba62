// One table of rewrite rules, none of which changes any bit of a result. They bring every way of
// writing a wide head to one form (head.h), so top-k and similar operators need to recognise only
// that form.
#pragma once

#include <vector>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// Applies the rules until nothing changes, along the spine: the path from the root through views,
// softmaxes and elementwise steps. Nodes beside the spine or under a product are left alone, since
// they may be shared and a rewritten copy would be computed a second time.
ExprPtr Rewrite(ExprPtr expr);

// Returns rewritten expressions that together hold the rows of `scores`, in order. Each batch of a
// concatenation gets a head of its own. For a consumer that takes whole rows, however they are
// grouped.
std::vector<ExprPtr> HeadsOf(const ExprPtr& scores);

// For an operator's new node: applies at the root those rules that make any read cheaper.
MXPOOL_API ExprPtr Simplify(ExprPtr expr);

}  // namespace mxpool

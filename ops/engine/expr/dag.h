// Walks over a whole expression. Each visits a shared node once.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// Each expression under `root` once, after its inputs.
MXPOOL_API std::vector<ExprPtr> InputsFirst(const ExprPtr& root);

// Substitute returns `root` with each node that is a key replaced by its value, which must have the
// same device, shape and dtype. Rebuilt nodes are added to the map, so that several roots go on
// sharing them.
using Replacements = std::unordered_map<const Expr*, ExprPtr>;
ExprPtr Substitute(const ExprPtr& root, Replacements& replacements);

// A node of the same kind and settings, in another shape.
inline ExprPtr Remake(const Expr& node, const Shape& shape, std::vector<ExprPtr> inputs) {
  return node.kind().Load({node.context(), shape, node.dtype(), std::move(inputs), node.origin()},
                          node.SettingsAsNumbers());
}

// Whether two nodes have the same kind, output, settings and number of inputs. Origins do not
// count. Stored arrays are the same if they lie at the same address.
bool SameNode(const Expr& a, const Expr& b);

// For people, a line for each node: "%2 = reduce(%1, reduction=sum, ...): float32 (3, 1) on
// cpu(0)".
MXPOOL_API std::string FormatDag(const ExprPtr& root);

}  // namespace mxpool

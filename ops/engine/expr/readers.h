#pragma once

#include <unordered_map>

#include "ops/engine/expr/expr.h"

namespace mxpool {

// How many times each step of one read is an input, of another step or of the consumer. A step may
// become part of its reader's kernel only if nothing else reads it.
class Readers {
 public:
  // Counts one more reader of `expr`. The first time, also counts the readers under it.
  void Add(const ExprPtr& expr) {
    // Most nodes have one owner, and so one reader, and need no entry.
    if (!expr->inputs().empty() && (expr.use_count() == 1 || ++counts_[expr.get()] == 1))
      AddUnder(*expr);
  }
  void AddUnder(const Expr& expr) {
    for (const ExprPtr& input : expr.inputs()) Add(input);
  }

  int Of(const Expr& expr) const {
    const auto found = counts_.find(&expr);
    return found != counts_.end() ? found->second : 1;
  }

 private:
  std::unordered_map<const Expr*, int> counts_;
};

}  // namespace mxpool

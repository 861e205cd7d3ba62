// A primitive has three parts:
// - an Op, in its header: a struct of its typed settings, with `kKind` and `Fields` (settings.h);
// - a class derived from Primitive<Op>, private to its source file, with the rules of Expr;
// - one registration: `const Kind SliceOp::kKind = Register<SliceExpr>("slice", kInputsOrigin);`.
// Printing, equality, hashing, WithInputs and pickling follow from those.
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ops/engine/expr/expr.h"
#include "ops/engine/expr/settings.h"

namespace mxpool {

template <typename OpType>
class Primitive : public Expr {
 public:
  using Op = OpType;

  // A subclass is constructed from (node, op) alone, and derives any other state from them. `reads`
  // is how many elements of each input one output element reads, on average.
  Primitive(const NodeSpec& node, Op op, double reads = 1)
      : Expr(Op::kKind, node, reads), op_(std::move(op)) {}

  const Op& op() const { return op_; }

  std::vector<int64_t> SettingsAsNumbers() const final { return Visit<SettingsWriter>().numbers(); }
  std::vector<std::string> SettingsAsText() const final { return Visit<SettingsPrinter>().items(); }

 private:
  template <typename Visitor>
  Visitor Visit() const {
    Visitor visitor;
    Op(op_).Fields(visitor);  // on a copy, since Fields also serves to set them
    return visitor;
  }

  Op op_;
};

template <typename Op>
const Op* Expr::As() const {
  return Is<Op>() ? &static_cast<const Primitive<Op>*>(this)->op() : nullptr;
}

// Checks nothing: the primitive's public function works out the node from valid inputs.
template <typename Class>
ExprPtr MakeExpr(const NodeSpec& node, typename Class::Op op = {}) {
  return std::make_shared<Class>(node, std::move(op));
}

// For a kind that only passes values on, so that errors name the operator that computes them.
constexpr const char* kInputsOrigin = nullptr;

// Pickles hold `name`, so it must never change. `origin` is the default of Expr::origin.
template <typename Class>
Kind Register(const char* name, const char* origin) {
  return {name, origin, [](const NodeSpec& node, const std::vector<int64_t>& numbers) {
            typename Class::Op op{};
            SettingsReader reader(numbers, node.shape);
            op.Fields(reader);
            reader.Finish();
            return MakeExpr<Class>(node, std::move(op));
          }};
}

}  // namespace mxpool

// What follows from a primitive's one description: matching, printing, equality and remaking.
#include "ops/engine/expr/dag.h"
#include "ops/engine/expr/stored.h"
#include "ops/engine/read/consumers.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/embedding/take.h"
#include "ops/families/linear/product.h"
#include "ops/families/reduce/reduce.h"
#include "ops/families/reduce/softmax.h"
#include "ops/families/shape/concatenate.h"
#include "ops/families/shape/slice.h"
#include "ops/families/shape/transpose.h"
#include "tests/support.h"

namespace mxpool {
namespace {

ExprPtr Square(float first = 1) {
  return Stored(ToDevice(std::vector<float>{first, 2, 3, 4}, Shape{2, 2}, DType::kFloat32));
}

std::vector<float> ValuesOf(const ExprPtr& expr) {
  return ToHost<float>(Materialize(Cast(expr, DType::kFloat32), TestContext()));
}

// Neighbours differ in one setting or one input.
std::vector<ExprPtr> Variants(const ExprPtr& a, const ExprPtr& b, const DenseArray& ids) {
  return {Map(Function::kSubtract, a, b),
          Map(Function::kSubtract, b, a),
          Map(Function::kAdd, b, a),
          Map(Function::kSubtract, a, Number::Of(0.5)),
          Map(Function::kSubtract, a, Number::Of(0.25)),
          Map(Function::kSubtract, Number::Of(0.25), a),
          Cast(a, DType::kInt32),
          Cast(a, DType::kInt64),
          Slice(a, {{0, 1, 1}, Axis::Whole(2)}),
          Slice(a, {{1, 1, 1}, Axis::Whole(2)}),
          Slice(a, {Axis::Whole(2), {1, -1, 2}}),
          Reduce(Reduction::kMax, a, {1}),
          Reduce(Reduction::kSum, a, {1}),
          Mean(a, {1}),
          Softmax(a, 1, false),
          Softmax(a, 1, true),
          Product(a, b),
          Product(a, Transpose(b, {1, 0})),
          Take("take", a, 0, ids),
          Take("take", a, 1, ids),
          Transpose(a, {1, 0}),
          Concatenate({a, b}, 1)};
}

ExprPtr Substitute(const ExprPtr& expr, const ExprPtr& from, const ExprPtr& to) {
  if (expr == from) return to;
  std::vector<ExprPtr> inputs;
  for (const ExprPtr& input : expr->inputs()) inputs.push_back(Substitute(input, from, to));
  return expr->WithInputs(inputs);
}

bool StructurallyEqual(const Expr& a, const Expr& b) {
  const auto equal = [](const ExprPtr& x, const ExprPtr& y) { return StructurallyEqual(*x, *y); };
  return SameNode(a, b) &&
         std::equal(a.inputs().begin(), a.inputs().end(), b.inputs().begin(), equal);
}

BOOST_AUTO_TEST_SUITE(primitive)

BOOST_AUTO_TEST_CASE(equal_only_if_made_alike) {
  const ExprPtr a = Square();
  const ExprPtr b = Square();
  const DenseArray ids = ToDevice({1, 0});
  const std::vector<ExprPtr> first = Variants(a, b, ids);
  const std::vector<ExprPtr> again = Variants(Stored(*StoredArray(*a)), b, ids);
  for (size_t i = 0; i < first.size(); ++i) {
    for (size_t j = 0; j < again.size(); ++j) {
      BOOST_TEST(StructurallyEqual(*first[i], *again[j]) == (i == j), i << " and " << j);
    }
  }
}

BOOST_AUTO_TEST_CASE(shared_nodes_are_visited_once) {
  const ExprPtr leaf = Square();
  const auto doubled = [&] {
    ExprPtr expr = leaf;
    for (int i = 0; i < 100; ++i) expr = Map(Function::kAdd, expr, expr);
    return expr;
  };
  BOOST_TEST(InputsFirst(doubled()).size() == 101U);
}

BOOST_AUTO_TEST_CASE(the_same_node_over_other_inputs) {
  const ExprPtr a = Square();
  const ExprPtr b = Square(5);
  const ExprPtr other = Square(-3);
  const DenseArray ids = ToDevice({1, 0});
  const std::vector<ExprPtr> before = Variants(a, b, ids);
  const std::vector<ExprPtr> expected = Variants(other, b, ids);
  for (size_t i = 0; i < before.size(); ++i) {
    const ExprPtr after = Substitute(before[i], a, other);
    BOOST_TEST(StructurallyEqual(*after, *expected[i]), FormatDag(after));
    BOOST_TEST(ValuesOf(after) == ValuesOf(expected[i]), FormatDag(after));
    BOOST_TEST(Substitute(before[i], other, a).get() == before[i].get());
  }
}

BOOST_AUTO_TEST_CASE(errors_name_the_operator_that_was_called) {
  const ExprPtr table = Square();
  const ExprPtr rows = Slice(Take("Embedding", table, 0, ToDevice({1, 0})), {{1, 1, 1}, {0, 1, 2}});
  BOOST_TEST(rows->origin() == "Embedding");
  BOOST_TEST(Substitute(rows, table, Square())->input().origin() == "Embedding");
}

BOOST_AUTO_TEST_CASE(settings_are_typed) {
  const ExprPtr expr = Reduce(Reduction::kMax, Square(), {1});
  BOOST_TEST(expr->As<ReduceOp>()->axis == 1);
  BOOST_TEST(expr->As<SliceOp>() == nullptr);
}

BOOST_AUTO_TEST_CASE(a_line_for_each_node) {
  const ExprPtr flipped = Slice(Square(), {{1, -1, 2}, {0, 1, 1}});
  const ExprPtr expr = Mean(Map(Function::kMultiply, flipped, flipped), {0});
  const std::string end = StrCat(" on ", TestContext(), '\n');
  BOOST_TEST(FormatDag(expr) ==
             StrCat("%0 = stored(): float32 (2, 2)", end,
                    "%1 = slice(%0, ranges=[1::-1, 0:1]): float32 (2, 1)", end,
                    "%2 = map(%1, %1, function=multiply, scalar=0, scalar_first=false): ",
                    "float32 (2, 1)", end,
                    "%3 = reduce(%2, reduction=sum, axis=0, divisor=2): float32 (1, 1)", end));
}

BOOST_AUTO_TEST_CASE(numbers_that_fit_no_kind_are_refused) {
  const NodeSpec node{TestContext(), {2, 2}, DType::kFloat32, {Square()}};
  BOOST_TEST(Kind::Find("transpose").Load(node, {1, 0})->Is<TransposeOp>());
  BOOST_CHECK_THROW(Kind::Find("transpose").Load(node, {1}), InvalidArgument);
  BOOST_CHECK_THROW(Kind::Find("transpose").Load(node, {1, 0, 2}), InvalidArgument);
  BOOST_CHECK_THROW(Kind::Find("stored").Load(node, {64}), InvalidArgument);
  BOOST_CHECK_THROW(Kind::Find("unheard_of"), InvalidArgument);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace mxpool

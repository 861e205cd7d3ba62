#include "ops/families/autograd/define.h"
#include "ops/families/convert/convert_array.h"
#include "ops/families/convert/sparse_arithmetic.h"
#include "ops/families/elementwise/arange.h"
#include "ops/families/elementwise/cast.h"
#include "ops/families/elementwise/map.h"
#include "ops/families/elementwise/select.h"
#include "ops/families/rewrite/rewrite.h"
#include "ops/families/shape/reshape.h"

namespace mxpool::nd {
namespace {

Number NumberOf(const Operand& operand) {
  return operand.integer ? Number{operand.real, *operand.integer} : Number::Of(operand.real);
}

Arrays ArraysAmong(const Operand& a, const Operand& b) {
  return a.array && b.array ? Arrays{*a.array, *b.array}
                            : Arrays{a.array ? *a.array : b.array.value()};
}

int CategoryOf(DType dtype) { return dtype == DType::kBool ? 0 : (IsFloat(dtype) ? 2 : 1); }

// As in PyTorch, an array without axes widens another only to a higher category, as a number does.
DType CommonType(const Operand& a, const Operand& b) {
  if (!a.array && !b.array) return a.integer && b.integer ? DType::kInt64 : DType::kFloat32;
  if (!a.array) return CommonType(b, a);
  const NDArray& first = *a.array;
  if (!b.array)
    return b.integer && first.dtype() != DType::kBool ? first.dtype() : FloatFor(first.dtype());
  const NDArray& second = *b.array;
  const bool is_alike = CategoryOf(first.dtype()) == CategoryOf(second.dtype());
  if (is_alike && (first.shape().rank() == 0) != (second.shape().rank() == 0))
    return (first.shape().rank() == 0 ? second : first).dtype();
  return Promote(first.dtype(), second.dtype());
}

// The dtype in which a function sees its operands.
DType TypeFor(Function function, const Operand& a, const Operand& b) {
  const Domain domain = RowOf(function).domain;
  const DType common = CommonType(a, b);
  // A value that was wrapped to fit would compare wrongly.
  if (domain == Domain::kTest && CategoryOf(common) == 1 && a.array && b.array)
    return Promote(a.array->dtype(), b.array->dtype());
  const bool has_fractions = domain == Domain::kReals || domain == Domain::kQuotient ||
                             (function == Function::kPower && b.integer.value_or(0) < 0);
  return has_fractions || (common == DType::kBool && domain != Domain::kTest) ? FloatFor(common)
                                                                              : common;
}

NDArray Mapped(Function function, const Operand& a, const Operand& b, DType dtype, DType result) {
  if (!a.array && !b.array) throw InvalidArgument(StrCat(function, " needs an array"));
  if (b.array && RowOf(function).operands == 1)
    throw InvalidArgument(StrCat(function, " takes one array"));
  const bool commutes = function == Function::kAdd || function == Function::kMultiply ||
                        function == Function::kMaximum || function == Function::kMinimum;
  const bool is_first = !a.array && !commutes;
  const Number scalar = NumberOf(a.array ? b : a);
  const auto dense = [=](const Arrays& in) {
    const std::vector<ExprPtr> values = Operands(in);
    const ExprPtr x = Cast(values[0], dtype);
    if (in.size() == 2) return Cast(Simplify(Map(function, x, Cast(values[1], dtype))), result);
    return Cast(is_first ? Map(function, scalar, x) : Map(function, x, scalar), result);
  };
  const auto sparse = [=](const Arrays& in) -> std::optional<NDArray> {
    if (is_first) return std::nullopt;
    const auto as = [](DType wanted, const NDArray& array) {
      return array.dtype() == wanted ? array : Converted(array, wanted);
    };
    const auto found = in.size() == 2 ? SparseMap(function, as(dtype, in[0]), as(dtype, in[1]))
                                      : SparseMap(function, as(dtype, in[0]), scalar);
    return found ? std::optional(as(result, *found)) : std::nullopt;
  };
  return Derived(RowOf(function).name, ArraysAmong(a, b), dense, sparse);
}

}  // namespace

Array Full(const Integers& shape, const Operand& number, DType dtype, Context context) {
  if (number.array) throw InvalidArgument("Full takes a number; use BroadcastTo for an array");
  return NDArray(Constant(context, Shape(shape), dtype, NumberOf(number)));
}

Array Apply(Function function, const Operand& a, const Operand& b) {
  // These stay masks. As floats, they would be taken for ids by an index.
  if (a.array && b.array && CommonType(a, b) == DType::kBool) {
    if (function == Function::kMultiply || function == Function::kMinimum) return LogicalAnd(a, b);
    if (function == Function::kMaximum) return LogicalOr(a, b);
  }
  const DType dtype = TypeFor(function, a, b);
  return Mapped(function, a, b, dtype,
                RowOf(function).domain == Domain::kTest ? DType::kBool : dtype);
}

Array ApplyIn(DType dtype, Function function, const Operand& a, const Operand& b) {
  return Mapped(function, a, b, dtype, dtype);
}

Array Where(const Array& condition, const Operand& x, const Operand& y) {
  const DType dtype = CommonType(x, y);
  const Context context =
      ContextOf({condition, x.array.value_or(condition), y.array.value_or(condition)});
  const auto array = [&](const Operand& each) {
    return each.array ? *each.array : Full({}, each, dtype, context);
  };
  return Derived("where", {Detached(condition), array(x), array(y)}, [dtype](const Arrays& in) {
    const std::vector<ExprPtr> values = Operands(in);
    return Select(values[0], Cast(values[1], dtype), Cast(values[2], dtype));
  });
}

// Adds in pairs, so that the expression's depth grows with the logarithm of the number of terms.
Array AddAll(const std::vector<Array>& terms) {
  if (terms.empty()) throw InvalidArgument("there is nothing to add");
  return Derived("add_n", {terms.begin(), terms.end()}, [](const Arrays& in) {
    const DType common = PromotedType(in);
    std::vector<ExprPtr> sums = Operands(in);
    for (ExprPtr& sum : sums) sum = Cast(sum, common == DType::kBool ? DType::kFloat32 : common);
    for (size_t gap = 1; gap < sums.size(); gap *= 2) {
      for (size_t i = 0; i + gap < sums.size(); i += 2 * gap)
        sums[i] = Map(Function::kAdd, sums[i], sums[i + gap]);
    }
    return sums[0];
  });
}

Array OneHot(const Array& ids, int64_t depth, DType dtype) {
  if (depth < 0) throw InvalidArgument(StrCat("depth cannot be negative: ", depth));
  Integers dims = ids.shape();
  dims.push_back(1);
  const ExprPtr column = mxpool::Reshape(Cast(ValuesOf(ids), DType::kInt64), Shape(dims));
  return NDArray::Result(Cast(Map(Function::kEqual, column, Iota(ids.context(), depth)), dtype));
}

}  // namespace mxpool::nd

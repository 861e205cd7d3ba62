// Arithmetic on expressions, written as formulas. Operands broadcast.
#pragma once

#include <utility>

#include "ops/families/elementwise/map.h"

namespace mxpool {

struct Term {
  Term(ExprPtr values) : expr(std::move(values)) {}
  Term(double value) : number(Number::Of(value)) {}

  ExprPtr expr;  // null for a number
  Number number;
};

inline Term Of(Function function, const Term& a, const Term& b = 0.0) {
  if (a.expr != nullptr)
    return b.expr != nullptr ? Map(function, a.expr, b.expr) : Map(function, a.expr, b.number);
  if (b.expr != nullptr) return Map(function, a.number, b.expr);
  return Apply(function, a.number.real, b.number.real);
}

inline Term operator+(const Term& a, const Term& b) { return Of(Function::kAdd, a, b); }
inline Term operator-(const Term& a, const Term& b) { return Of(Function::kSubtract, a, b); }
inline Term operator*(const Term& a, const Term& b) { return Of(Function::kMultiply, a, b); }
inline Term operator/(const Term& a, const Term& b) { return Of(Function::kDivide, a, b); }
inline Term operator-(const Term& a) { return Of(Function::kNegative, a); }
inline Term operator>(const Term& a, const Term& b) { return Of(Function::kGreater, a, b); }
inline Term operator>=(const Term& a, const Term& b) { return Of(Function::kGreaterEqual, a, b); }

// `a` where the mask is not zero, and zero elsewhere, even where `a` is NaN or infinite.
inline Term Where(const Term& mask, const Term& a) { return Of(Function::kKeepIf, a, mask); }
inline Term Unless(const Term& mask, const Term& a) { return Of(Function::kKeepUnless, a, mask); }

}  // namespace mxpool

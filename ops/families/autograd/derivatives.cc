// Each derivative is a formula in other functions, so it needs no kernel. At a kink, the derivative
// is the one that MXNet uses.
#include "ops/families/autograd/derivatives.h"

namespace mxpool {

// The switch has no default, so that the compiler names any function that is missing here.
ExprPtr Derivative(Function function, bool of_second, const Term& g, const Term& a, const Term& b,
                   const Term& y) {
  using F = Function;
  switch (function) {
    case F::kAdd: return g.expr;
    case F::kSubtract: return (of_second ? -g : g).expr;
    case F::kMultiply: return (g * (of_second ? a : b)).expr;
    case F::kDivide: return (of_second ? -(g * y) / b : g / b).expr;
    case F::kModulo: return (of_second ? -g * Of(F::kFloor, a / b) : g).expr;
    case F::kPower:
      return (g * (of_second ? y * Of(F::kLog, a) : b * Of(F::kPower, a, b - 1))).expr;
    case F::kMaximum: return Where(of_second ? b > a : a >= b, g).expr;
    case F::kMinimum: return Where(of_second ? a > b : b >= a, g).expr;
    case F::kKeepIf: return of_second ? nullptr : Where(b, g).expr;
    case F::kKeepUnless: return of_second ? nullptr : Unless(b, g).expr;
    case F::kLeaky:
      return (of_second ? Unless(a > 0, g * a) : Where(a > 0, g) + Unless(a > 0, g * b)).expr;
    case F::kElu:
      return (of_second ? Unless(a > 0, g * Of(F::kExpm1, a))
                        : Where(a > 0, g) + Unless(a > 0, g * (y + b)))
          .expr;
    case F::kNegative: return (-g).expr;
    case F::kAbs: return (g * Of(F::kSign, a)).expr;
    case F::kSquare: return (g * 2 * a).expr;
    case F::kRelu: return Of(F::kReluGradient, g, y).expr;
    case F::kReluGradient: return of_second ? nullptr : Of(F::kReluGradient, g, b).expr;
    case F::kSqrt: return (g * 0.5 / y).expr;
    case F::kRsqrt: return (g * -0.5 * y / a).expr;
    case F::kReciprocal: return (-g * y * y).expr;
    case F::kExp: return (g * y).expr;
    case F::kExpm1: return (g * Of(F::kExp, a)).expr;
    case F::kLog: return (g / a).expr;
    case F::kLog1p: return (g / (a + 1)).expr;
    case F::kLog2: return (g * M_LOG2E / a).expr;
    case F::kLog10: return (g * M_LOG10E / a).expr;
    case F::kCbrt: return (g / (y * y * 3)).expr;
    case F::kErf: return (g * M_2_SQRTPI * Of(F::kExp, -(a * a))).expr;
    case F::kSigmoid: return (g * y * (1 - y)).expr;
    case F::kTanh: return (g * (1 - y * y)).expr;
    case F::kSoftrelu: return (g * Of(F::kSigmoid, a)).expr;
    case F::kSoftsign: return (g / Of(F::kSquare, Of(F::kAbs, a) + 1)).expr;
    case F::kGelu: {
      // y / a is the normal distribution's CDF, which is one half near 0.
      const Term is_tiny = 1e-20 > Of(F::kAbs, a);
      const Term density = Of(F::kExp, a * a * -0.5) * (M_2_SQRTPI * M_SQRT1_2 / 2);
      return (g * (Unless(is_tiny, y / a) + is_tiny * 0.5 + a * density)).expr;
    }
    case F::kEqual:
    case F::kNotEqual:
    case F::kGreater:
    case F::kGreaterEqual:
    case F::kLesser:
    case F::kLesserEqual:
    case F::kLogicalAnd:
    case F::kLogicalOr:
    case F::kLogicalXor:
    case F::kLogicalNot:
    case F::kSign:
    case F::kRound:
    case F::kRint:
    case F::kTrunc:
    case F::kFloor:
    case F::kCeil: break;
  }
  return nullptr;
}

}  // namespace mxpool
